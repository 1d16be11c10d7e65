"""The Cayley-Menger gate: each anchor's say at a position, from the simplex that they span."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from geolip_model.geometry.numerics import widen
from geolip_model.geometry.simplex import orthogonalise

NEIGHBOURS = 3
_HIDDEN = 8
_TIE = 1e-5  # far above the rounding of a cosine
_FLOOR = 1e-3  # a height found by subtracting squares is noise below √eps


def nearest_anchors(anchors: Tensor) -> Tensor:
    """(A, 3): each anchor's nearest others. All tie in a regular simplex, and low indices win."""
    index = torch.arange(len(anchors), device=anchors.device)
    closeness = anchors @ anchors.T - _TIE * index
    return closeness.masked_fill(index == index[:, None], -torch.inf).topk(NEIGHBOURS).indices


def anchor_log_volumes(embedding: Tensor, anchors: Tensor) -> Tensor:
    """(..., A): the log volume of the simplex of a point e, an anchor a and its three neighbours.

    With U an orthonormal basis of the edges from a to its neighbours, the volume is that of their
    base times h / 4, where h² = |e − a|² − |U(e − a)|². All points are unit vectors.
    """
    with torch.autocast(embedding.device.type, enabled=False):
        e, a = widen(embedding), widen(anchors)
        basis, heights = orthogonalise(a[nearest_anchors(a.detach())] - a[:, None], _FLOOR)
        axes = torch.cat([a[None], basis.transpose(0, 1)])  # (4, A, dim): a, then U
        offsets = F.linear(e, axes.flatten(0, 1), -(axes * a).sum(-1).flatten())
        offsets = offsets.unflatten(-1, (NEIGHBOURS + 1, -1))
        squared = -2 * offsets[..., 0, :] - offsets[..., 1:, :].square().sum(-2)
        base = heights.log().sum(-1) - math.lgamma(NEIGHBOURS + 2)
        return base + (squared.clamp_min(0) + _FLOOR**2).log() / 2


class AnchorGate(nn.Module):
    """σ(MLP(standardised log volume, cosine)) for each position and anchor. It starts open.

    Volumes are standardised over one position's anchors, so no position informs another.
    """

    def __init__(self) -> None:
        super().__init__()
        self.hidden = nn.Linear(2, _HIDDEN)
        self.out = nn.Linear(_HIDDEN, 1)
        nn.init.zeros_(self.out.weight)
        nn.init.constant_(self.out.bias, 2.0)

    def forward(self, embedding: Tensor, anchors: Tensor, cos: Tensor) -> Tensor:
        volumes = anchor_log_volumes(embedding, anchors)
        standard = F.layer_norm(volumes, volumes.shape[-1:], eps=1e-4).to(cos.dtype)
        features = torch.stack([standard, cos], -1)
        return self.out(F.gelu(self.hidden(features))).squeeze(-1).sigmoid()
