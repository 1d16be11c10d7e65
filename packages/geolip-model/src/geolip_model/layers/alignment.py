"""Aligning stream B with stream A from running statistics, in the place of a learned rotation.

A batch is aligned by what earlier batches showed, and only then joins the statistics, so no
position or row learns of another. Newton-Schulz iterations stand in for decompositions, which
would synchronise with the host.
"""

from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from geolip_model.geometry.numerics import widen
from geolip_model.layers.masks import AttentionMask
from geolip_model.layers.rotation import rotate

_MOMENTUM = 0.1
_RIDGE = 1e-2  # of a typical singular value; layer-normed streams never fill every direction


def polar(matrix: Tensor) -> Tensor:
    """UVᵀ for matrix = UΣVᵀ: the nearest orthogonal matrix. X ← (3X − XXᵀX) / 2."""
    x = matrix / matrix.norm()
    for _ in range(30):  # enough for singular values down to 1e-4 of the norm
        x = torch.addmm(x, x @ x.T, x, beta=1.5, alpha=-0.5)
    return x


def inverse_root(matrix: Tensor) -> Tensor:
    """matrix^(−1/2), for a positive definite matrix, by the coupled iteration."""
    eye, scale = torch.eye(len(matrix), dtype=matrix.dtype, device=matrix.device), matrix.norm()
    root, inverse = matrix / scale, eye
    for _ in range(20):
        step = 1.5 * eye - 0.5 * inverse @ root
        root, inverse = root @ step, step @ inverse
    return inverse / scale.sqrt()


class RunningAlignment(nn.Module):
    """b ↦ (b − mean)·Mᵀ, starting as the identity.

    Procrustes: M is the orthogonal map that takes centred B closest to centred A, and A's mean is
    added back. With `whiten`: M is the inverse root of B's covariance.
    """

    means: Tensor  # of B and of its target
    covariance: Tensor
    matrix: Tensor

    def __init__(self, dim: int, whiten: bool) -> None:
        super().__init__()
        self.whiten = whiten
        self.register_buffer("means", torch.zeros(2, dim))
        self.register_buffer("covariance", torch.eye(dim))
        self.register_buffer("matrix", torch.eye(dim))

    def forward(self, b: Tensor, a: Tensor, padding: Tensor | None = None) -> Tensor:
        # Copies, since the update below would otherwise alter what the backward pass needs.
        means, matrix = self.means.to(b.dtype, copy=True), self.matrix.to(b.dtype, copy=True)
        aligned = F.linear(b - means[0], matrix, None if self.whiten else means[1])
        if self.training:
            with torch.no_grad(), torch.autocast(b.device.type, enabled=False):
                self._update(widen(b), widen(b if self.whiten else a), padding)
        return aligned

    def _apply(self, fn: Any, recurse: bool = True) -> Self:
        """Half precision would make the covariance indefinite, so a cast leaves these wide."""
        before = dict(self.named_buffers())
        super()._apply(fn, recurse)
        for name, buffer in self.named_buffers():
            if buffer.element_size() < 4:
                setattr(self, name, before[name].to(buffer.device))
        return self

    def _update(self, b: Tensor, target: Tensor, padding: Tensor | None) -> None:
        rows = torch.stack([b, target.to(b.dtype)]).flatten(1, -2)  # (2, N, D)
        real = (
            torch.ones_like(rows[0, :, 0]) if padding is None else (~padding).flatten().to(b.dtype)
        )
        share = (real / real.sum().clamp_min(1))[:, None]
        rate = _MOMENTUM * share.sum()  # zero for a batch of nothing but padding
        means = (rows * share).sum(1)
        centred = rows - means[:, None]
        covariance = widen(self.covariance).lerp((centred[1] * share).T @ centred[0], rate)

        eye = torch.eye(len(covariance), dtype=b.dtype, device=b.device)
        steady = covariance + eye * (_RIDGE * covariance.norm() / len(eye) ** 0.5 + 1e-6)
        self.matrix.copy_(inverse_root(steady) if self.whiten else polar(steady))
        self.means.copy_(widen(self.means).lerp(means, rate))
        self.covariance.copy_(covariance)


def align(
    part: nn.Module, b: Tensor, a: Tensor, mask: AttentionMask, matrix: Tensor | None
) -> Tensor:
    """Stream B in stream A's basis, by whatever `part` is."""
    if any(isinstance(each, RunningAlignment) for each in part.modules()):
        return part(b, a, mask.padding)
    return rotate(part, b, matrix)
