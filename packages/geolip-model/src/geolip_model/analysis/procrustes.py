"""Procrustes analysis: how well one set of representations rotates onto another."""

from typing import NamedTuple

import torch
from torch import Tensor


class Procrustes(NamedTuple):
    """The map a ↦ (a − source_mean)·rotation·scale + target_mean."""

    rotation: Tensor
    scale: Tensor
    source_mean: Tensor
    target_mean: Tensor

    def explained(self, source: Tensor, target: Tensor) -> float:
        """The share of the target's variance that the map accounts for.

        It is 1 for a perfect fit. On rows that the map was not fitted to, it may be below 0.
        """
        centred = _rows(target) - self.target_mean
        error = centred - (_rows(source) - self.source_mean) @ self.rotation * self.scale
        return float(1 - error.square().sum() / centred.square().sum())


def fit_procrustes(source: Tensor, target: Tensor) -> Procrustes:
    """The orthogonal map, scale and shift that take rows (..., D) closest to rows (..., E).

    For centred A and B with AᵀB = UΣVᵀ, the rotation is UVᵀ. Where D ≠ E it is a rotation into,
    or onto, the smaller space.
    """
    a, b = _rows(source), _rows(target)
    source_mean, target_mean = a.mean(0), b.mean(0)
    u, values, vt = torch.linalg.svd((a - source_mean).T @ (b - target_mean), full_matrices=False)
    scale = values.sum() / ((a - source_mean) @ u).square().sum().clamp_min(1e-30)
    return Procrustes(u @ vt, scale, source_mean, target_mean)


def _rows(x: Tensor) -> Tensor:
    return x.detach().cpu().double().flatten(0, -2)
