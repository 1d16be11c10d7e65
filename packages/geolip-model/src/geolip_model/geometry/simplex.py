"""Volumes of simplices, and the statistics built on them.

The Cayley-Menger determinant gives a squared volume from squared distances. In float32 it loses
every digit on a nearly flat simplex, and may turn negative. Orthogonalising the edges gives the
same volume, and does neither.
"""

import math

import torch
from torch import Tensor

from geolip_model.geometry.numerics import widen


def orthogonalise(edges: Tensor, floor: float = 1e-12) -> tuple[Tensor, Tensor]:
    """Modified Gram-Schmidt on (..., k, dim): an orthonormal basis, and the k heights.

    A height is an edge's distance from the span of those before it. It is never below `floor`,
    which keeps gradients finite where a simplex is flat.
    """
    rest, basis, heights = widen(edges), [], []
    for _ in range(edges.shape[-2]):
        edge, rest = rest[..., :1, :], rest[..., 1:, :]
        heights.append((edge.square().sum(-1) + floor**2).sqrt())
        basis.append(edge / heights[-1][..., None])
        rest = rest - (rest * basis[-1]).sum(-1, keepdim=True) * basis[-1]
    return torch.cat(basis, -2), torch.cat(heights, -1)


def log_volume(vertices: Tensor) -> Tensor:
    """log(h₁ ⋯ h_k / k!) for simplices (..., k + 1, dim)."""
    wide = widen(vertices)
    _, heights = orthogonalise(wide[..., 1:, :] - wide[..., :1, :])
    return heights.log().sum(-1) - math.lgamma(vertices.shape[-2])


def simplex_volume(vertices: Tensor) -> Tensor:
    """The volume of each simplex (..., k + 1, dim), in float32 or wider."""
    return log_volume(vertices).exp()


def cm_validity(vertices: Tensor) -> Tensor:
    """How far each simplex (..., k + 1, dim) is from flat: 1 if it is regular, and 0 if flat.

    It is the volume over that of the regular simplex with the same mean squared edge, which is the
    largest possible. It does not depend on scale, down to edges of about 1e-5.
    """
    wide, k = widen(vertices), vertices.shape[-2] - 1
    squared_edge = 2 * wide.var(-2).sum(-1) + 1e-12
    return (log_volume(wide) - regular_log_volume(k) - k / 2 * squared_edge.log()).exp()


def regular_log_volume(k: int) -> float:
    """Of the regular k-simplex with unit edges: log(√(k + 1) / (k! √2ᵏ))."""
    return (math.log(k + 1) - k * math.log(2)) / 2 - math.lgamma(k + 1)


def draw_pentachora(points: Tensor, count: int, generator: torch.Generator | None = None) -> Tensor:
    """`count` sets of five different rows of (..., N, dim), as (..., count, 5, dim)."""
    n = points.shape[-2]
    if n < 5:
        raise ValueError(f"a pentachoron takes 5 points, and there are {n}")
    rounds = math.ceil(count / (n // 5))  # each deals out one shuffle of the rows
    shuffles = torch.rand(rounds, n, generator=generator).argsort(-1)[:, : n - n % 5]
    return points[..., shuffles.reshape(-1, 5)[:count].to(points.device), :]


def pentachoron_cv(
    points: Tensor, samples: int = 2000, generator: torch.Generator | None = None
) -> Tensor:
    """std / mean of the volumes of random pentachora, for each cloud of points (..., N, dim).

    The more dimensions a cloud fills, the more alike the volumes, and the lower this is.
    """
    return volume_cv(draw_pentachora(points, samples, generator))


def volume_cv(simplices: Tensor) -> Tensor:
    """std / mean of the volumes of simplices (..., count, k + 1, dim)."""
    logs = log_volume(simplices)
    volumes = (logs - logs.amax(-1, keepdim=True)).exp()  # the CV is free of scale
    return volumes.std(-1) / volumes.mean(-1)
