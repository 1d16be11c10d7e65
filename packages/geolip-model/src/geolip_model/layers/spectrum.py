"""Summaries of a matrix's singular values that take no decomposition.

`svd` and `eigh` synchronise on CUDA, choose signs arbitrarily, and have unbounded gradients where
singular values meet. Powers of the Gram matrix have none of these faults.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from geolip_model.geometry.numerics import widen
from geolip_model.layers.masks import AttentionMask

_POWERS = 4
_RIDGE = 1e-6


def spectrum_features(z: Tensor, padding: Tensor | None = None) -> Tensor:
    """Summarise z (..., N, K), less the rows where `padding` (..., N) is True, in 4K + 5 features.

    With G = zᵀz / N = V diag(σ²) Vᵀ, let P = Gᵖ / tr Gᵖ for p = 1, 2, 4, 8. The features are:

    - log(tr G / K), the scale of the spectrum;
    - for each p, log(K tr P²), from 0 when the spectrum is flat to log K when one σ dominates;
    - for each p, √K (diag P − 1/K), each channel's share of the leading directions. V enters
      squared, so its signs do not matter.

    They are computed in float32 or wider, under autocast too.
    """
    with torch.autocast(z.device.type, enabled=False):
        z = widen(z)
        if padding is None:
            return _gram_features(z.mT @ z / z.shape[-2])
        z = z.masked_fill(padding[..., None], 0)
        return _gram_features(z.mT @ z / (~padding).sum(-1).clamp_min(1)[..., None, None])


def visible_spectrum(z: Tensor, mask: AttentionMask, owner: object = None) -> Tensor:
    """`spectrum_features` of z (B, L, K), over just the positions that the mask shows to each.

    The result is (B, L, F), or (B, 1, F) where all positions see the same. In generation, the
    running sums are kept in the mask's memory under `owner`.
    """
    if mask.bias is None and not mask.is_causal:
        return spectrum_features(z, mask.padding)[:, None]
    with torch.autocast(z.device.type, enabled=False):
        z = widen(z)
        products = (z[..., None] * z[..., None, :]).flatten(-2)
        if mask.bias is None:
            counted = F.pad(products, (0, 1), value=1)
            if mask.padding is not None:
                counted = counted.masked_fill(mask.padding[..., None], 0)
            sums = counted.cumsum(1)
            if mask.memory is not None:
                sums = sums + mask.memory.get(owner, 0)
                mask.memory[owner] = sums[:, -1:]
            grams = sums[..., :-1] / sums[..., -1:].clamp_min(1)
        else:
            visible = mask.visible().to(z.dtype)
            grams = visible @ products / visible.sum(-1, keepdim=True).clamp_min(1)
        return _gram_features(grams.unflatten(-1, (z.shape[-1], -1)))


def _gram_features(gram: Tensor) -> Tensor:
    rank = gram.shape[-1]
    power = gram + _RIDGE * torch.eye(rank, dtype=gram.dtype, device=gram.device)
    diagonals = []
    for _ in range(_POWERS):
        diagonals.append(power.diagonal(dim1=-2, dim2=-1))
        normed = power / diagonals[-1].sum(-1)[..., None, None]
        power = normed @ normed
    diagonal = torch.stack([*diagonals, power.diagonal(dim1=-2, dim2=-1)], -2)  # (..., 5, K)
    traces = diagonal.sum(-1)
    shares = (diagonal / traces[..., None])[..., :-1, :].flatten(-2)
    scale, peaks = traces[..., :1] / rank, traces[..., 1:] * rank
    return torch.cat([scale.log(), peaks.log(), (shares - 1 / rank) * rank**0.5], -1)


class SVDObserver(nn.Module):
    """Project each row to `rank` channels, and summarise the spectrum of the resulting matrix."""

    def __init__(self, in_features: int, rank: int) -> None:
        super().__init__()
        self.out_features = _width(rank)
        self.projection = nn.Linear(in_features, rank, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        """(..., N, in_features) to (..., out_features)."""
        return spectrum_features(self.projection(x)).to(x.dtype)


class SpectrumContext(nn.Module):
    """What the spectrum of a layer's input adds to each position's context."""

    def __init__(self, d_model: int, rank: int, context_dim: int) -> None:
        super().__init__()
        self.projection = nn.Linear(d_model, rank, bias=False)
        self.linear = nn.Linear(_width(rank), context_dim)

    def forward(self, x: Tensor, mask: AttentionMask) -> Tensor:
        return self.linear(visible_spectrum(self.projection(x), mask, self).to(x.dtype))


def _width(rank: int) -> int:
    return 1 + _POWERS * (1 + rank)
