"""Losses on the geometry. `padding` is (B, L), True at the positions to leave out."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from geolip_model.geometry.numerics import unit, widen
from geolip_model.geometry.simplex import log_volume, regular_log_volume

_TEMPERATURE = 0.07
_PENTACHORA = 256
_LEAST_SIZE = 0.25  # of a pentachoron whose vertices are orthogonal


def spread_loss(anchors: Tensor) -> Tensor:
    """The mean of ReLU(cosine) over pairs of different anchors."""
    points, count = unit(widen(anchors)), len(anchors)
    return (points @ points.T).triu(1).relu().sum() / max(1, count * (count - 1) // 2)


def bridge_loss(state: dict[str, Tensor], padding: Tensor | None = None) -> Tensor:
    """The cross-entropy of `bridge` against the detached `assignment`."""
    surprise = -(state["assignment"].detach() * widen(state["bridge"]).log_softmax(-1)).sum(-1)
    return _mean(surprise, _real(state["bridge"], padding))


def contrastive_loss(first: Tensor, second: Tensor, padding: Tensor | None = None) -> Tensor:
    """Symmetric InfoNCE between two views (B, L, dim) of a batch, each averaged over positions."""
    real = _real(first, padding)
    a, b = (unit(widen(view).masked_fill(~real[..., None], 0).sum(1)) for view in (first, second))
    present = real.any(-1)
    logits = widen(a @ b.T) / _TEMPERATURE
    logits = logits.masked_fill(~(present & present[:, None]), -1e4)
    both = F.log_softmax(logits, 0).diagonal() + F.log_softmax(logits, 1).diagonal()
    return _mean(-both / 2, present)


def cv_loss(embedding: Tensor, target: float = 0.22, padding: Tensor | None = None) -> Tensor:
    """(CV − target)² over random pentachora of unit vectors (B, L, dim), and a term for collapse.

    The CV is blind to scale, so a cloud could meet its target while shrinking to a point. The
    second term is ReLU(1 − size / 0.25)², where size is the fourth root of the mean volume,
    relative to that of five orthogonal points.
    """
    points, real = embedding.flatten(0, 1), _real(embedding, padding).flatten()
    count = min(_PENTACHORA, len(points) // 5)
    if count == 0:
        return widen(points).sum() * 0
    # Real positions are dealt first. Sets that hold any other count for nothing.
    chosen = (torch.rand(len(real), device=real.device) + real).topk(5 * count).indices.view(-1, 5)
    whole = real[chosen].all(-1)
    logs = log_volume(points[chosen]).masked_fill(~whole, -200)
    largest = logs.max().detach()
    volumes = (logs - largest).exp()
    mean = _mean(volumes, whole).clamp_min(1e-6)
    cv = (_mean((volumes - mean).square(), whole) + 1e-12).sqrt() / mean
    size = ((largest + mean.log() - regular_log_volume(4)) / 4).exp() / math.sqrt(2)
    # A mask, since an `if` on a tensor would wait for the device and break a compiled graph.
    return ((cv - target).square() + (1 - size / _LEAST_SIZE).relu().square()) * (whole.sum() > 1)


def _real(x: Tensor, padding: Tensor | None) -> Tensor:
    return torch.ones_like(x[..., 0], dtype=torch.bool) if padding is None else ~padding


def _mean(values: Tensor, real: Tensor) -> Tensor:
    return values.masked_fill(~real, 0).sum() / real.sum().clamp_min(1)
