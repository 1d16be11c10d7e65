"""Starting positions for a constellation's anchors."""

import torch
from torch import Tensor

from geolip_model.geometry.numerics import unit

_REPULSION_STEPS = 100


def spread_anchors(count: int, dim: int) -> Tensor:
    """`count` random unit vectors in `dim` dimensions, placed far from one another."""
    anchors = torch.empty(count, dim)
    if anchors.is_meta:
        return anchors
    points = unit(torch.randn(count, dim, dtype=torch.float64, device="cpu"))
    if count > 1:
        points = _regular_simplex(points) if count <= dim + 1 else _repel(points)
    return anchors.copy_(points)


def _regular_simplex(points: Tensor) -> Tensor:
    """n unit vectors with every cosine −1/(n − 1), the optimum, oriented by `points`.

    Setting the n − 1 singular values of the centred points to 1 makes their Gram matrix I − 11ᵀ/n.
    """
    rank = len(points) - 1
    u, _, vt = torch.linalg.svd(points - points.mean(0), full_matrices=False)
    return unit(u[:, :rank] @ vt[:rank])


def _repel(points: Tensor) -> Tensor:
    """Push each point along the sphere, away from its nearest neighbours, in shrinking steps."""
    for step in range(_REPULSION_STEPS):
        gaps = (1 - points @ points.T).clamp_min(1e-12).fill_diagonal_(torch.inf)
        crowd = (-8 * gaps.log()).softmax(-1) @ points
        away = (crowd * points).sum(-1, keepdim=True) * points - crowd
        reach = gaps.amin(-1, keepdim=True).sqrt() * (1 - step / _REPULSION_STEPS)
        points = unit(points + 0.3 * reach * unit(away))
    return points
