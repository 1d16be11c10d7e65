"""Composition of the two streams as quaternions."""

import torch
from torch import Tensor, nn

from geolip_model.geometry.numerics import unit


def hamilton(p: Tensor, q: Tensor) -> Tensor:
    """The Hamilton product pq, with i² = j² = k² = ijk = −1.

    Both are (..., 4, n): n quaternions with w, i, j, k along axis −2. Leading axes broadcast.
    """
    w, i, j, k = p.unbind(-2)
    left = [
        *(w, -i, -j, -k),
        *(i, w, -k, j),
        *(j, k, w, -i),
        *(k, -j, i, w),
    ]
    return (torch.stack(left, -2).unflatten(-2, (4, 4)) * q.unsqueeze(-3)).sum(-2)


class QuaternionCompose(nn.Module):
    """Read a, b, a − b and a ⊙ b as the w, i, j, k of unit quaternions, and rotate those."""

    def __init__(self, input_dim: int, quat_dim: int = 64) -> None:
        super().__init__()
        self.w = nn.Linear(input_dim, quat_dim)
        self.i = nn.Linear(input_dim, quat_dim)
        self.j = nn.Linear(input_dim, quat_dim)
        self.k = nn.Linear(input_dim, quat_dim)
        self.rotor = nn.Parameter(torch.empty(4, quat_dim))
        nn.init.normal_(self.rotor, std=0.1)

    def arms(self, a: Tensor, b: Tensor) -> Tensor:
        """(..., 4, quat_dim) unit quaternions."""
        return unit(torch.stack([self.w(a), self.i(b), self.j(a - b), self.k(a * b)], -2), -2)

    def forward(self, a: Tensor, b: Tensor, turn: Tensor | None = None) -> Tensor:
        """Two (..., input_dim) streams to (..., 4·quat_dim), with all the w first.

        `turn`, of that shape too, is added to the learned left factor before it is normalised.
        """
        rotor = self.rotor if turn is None else self.rotor + turn.unflatten(-1, (4, -1))
        return hamilton(unit(rotor, -2), self.arms(a, b)).flatten(-2)


class LinearCompose(nn.Module):
    """Linear([a, b]): the control for `QuaternionCompose`, with the same output width."""

    def __init__(self, input_dim: int, quat_dim: int) -> None:
        super().__init__()
        self.linear = nn.Linear(2 * input_dim, 4 * quat_dim)

    def forward(self, a: Tensor, b: Tensor) -> Tensor:
        return self.linear(torch.cat([a, b], -1))
