"""Learned rotations through the Cayley map."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from geolip_model.geometry.numerics import widen

NEWTON_STEPS = 20


def cayley(upper: Tensor, dim: int) -> Tensor:
    """Q = (I − S)(I + S)⁻¹ = 2(I + S)⁻¹ − I, where S = U − Uᵀ.

    `upper` (..., dim·(dim − 1)/2) is U's strict upper triangle, row by row. Q (..., dim, dim) is
    in float32 or wider.
    """
    upper = widen(upper)
    rows, columns = torch.triu_indices(dim, dim, offset=1, device=upper.device)
    flat = upper.new_zeros(*upper.shape[:-1], dim * dim)
    u = flat.index_copy(-1, rows * dim + columns, upper).unflatten(-1, (dim, dim))
    eye = torch.eye(dim, dtype=upper.dtype, device=upper.device)
    invert = _inverse if upper.device.type in ("cpu", "meta") else inverse_by_products
    return 2 * invert(eye + u - u.mT) - eye


def _inverse(matrices: Tensor) -> Tensor:
    # After torch.set_num_threads(n > 1), MKL's batched LU returns bad pivots for wide matrices.
    if matrices.ndim > 2:
        return torch.stack([_inverse(matrix) for matrix in matrices.unbind()])
    return torch.linalg.inv_ex(matrices).inverse


def inverse_by_products(a: Tensor) -> Tensor:
    """The inverse of I + S by Newton's iteration, X ← X(2I − AX), from X = Aᵀ / ‖AᵀA‖.

    On a GPU, torch's solvers may wait for the host, which a CUDA graph cannot record. No singular
    value of I + S is below 1, so this converges while ‖AᵀA‖ is under about 2^`NEWTON_STEPS` / 10.
    """

    def refine(x: Tensor) -> Tensor:
        return 2 * x - x @ (a @ x)

    with torch.autocast(a.device.type, enabled=False):
        with torch.no_grad():
            x = a.mT / (a.mT @ a).abs().sum(-1, keepdim=True).amax(-2, keepdim=True)
            for _ in range(NEWTON_STEPS):
                x = refine(x)
        return refine(x)  # at the inverse, one step has the inverse's own gradient


class CayleyOrthogonal(nn.Module):
    """x ↦ x·Qᵀ for a learned Q in SO(dim), which starts as the identity."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.dim = dim
        self.upper = nn.Parameter(torch.zeros(dim * (dim - 1) // 2))

    def matrix(self) -> Tensor:
        return cayley(self.upper, self.dim)

    def forward(self, x: Tensor, matrix: Tensor | None = None) -> Tensor:
        """Rotate `x`. A caller that already holds `self.matrix()` may pass it."""
        return F.linear(x, (self.matrix() if matrix is None else matrix).to(x.dtype))


def solve_together(parts: Sequence[object], dim: int) -> list[Tensor | None]:
    """Each part's matrix from one batched `cayley`, or None for a part of any other class."""
    uppers = {i: part.upper for i, part in enumerate(parts) if type(part) is CayleyOrthogonal}
    solved = cayley(torch.stack(list(uppers.values())), dim).unbind() if uppers else ()
    matrices = dict(zip(uppers, solved, strict=True))
    return [matrices.get(i) for i in range(len(parts))]


def rotate(part: nn.Module, x: Tensor, matrix: Tensor | None) -> Tensor:
    """Apply `part` with its entry from `solve_together`; a swapped-in part is given `x` alone."""
    return part(x) if matrix is None else part(x, matrix)
