"""Attention through anchors: y_i = φ(q_i)ᵀ S / (φ(q_i)ᵀ z + ε), S = Σ φ(k_j) v_jᵀ, z = Σ φ(k_j).

Axes: B rows, C compartments, L positions, S slots, m the sphere's dimension, V a value's width.
A memory (B, C, S, V + 1) holds S and z side by side.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from geolip_model.geometry.numerics import unit

TEMPERATURE = 0.1
CHUNK = 64
EPSILON = 1e-6


def deal(rows: Tensor, n_comp: int) -> Tensor:
    """Deal (n_anchors, X) out in turn to (n_comp, hand, X). Short hands are filled with zeros."""
    if short := -rows.shape[0] % n_comp:
        rows = F.pad(rows, (0, 0, 0, short))
    return rows.unflatten(0, (-1, n_comp)).transpose(0, 1)


def associate(points: Tensor, anchors: Tensor) -> Tensor:
    """(C, B, L, hand): the cosines of unit points (B, L, C, m) with their compartment's anchors."""
    hands = deal(unit(anchors), points.shape[2])
    return (points.flatten(0, 1).transpose(0, 1) @ hands.mT).unflatten(1, points.shape[:2])


def address(points: Tensor, anchors: Tensor) -> Tensor:
    """φ = softmax([cos, −cos] / 0.1), from unit points (B, C, L, m) to (B, C, L, S).

    Compartment c has the anchors c, c + C…, and each gives two slots, one for each sign.
    """
    n_comp = points.shape[1]
    hands = deal(unit(anchors) / TEMPERATURE, n_comp)
    logits = points @ torch.cat([hands, -hands], 1).mT
    if len(anchors) % n_comp:
        absent = deal(torch.ones_like(anchors[:, :1]), n_comp).repeat(1, 2, 1).mT == 0
        logits = logits.masked_fill(absent, -torch.inf)
    return logits.softmax(-1)


def attend(reads: Tensor, writes: Tensor, values: Tensor) -> Tensor:
    """(B, C, L, V), where each position reads what all have written."""
    return _normalise(reads @ (writes.mT @ F.pad(values, (0, 1), value=1)))


def attend_causally(
    reads: Tensor, writes: Tensor, values: Tensor, memory: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Each position reads `memory` and what was written up to itself. Also returns the new memory.

    Within a chunk this is a masked product, and across chunks a running sum.
    """
    length = values.shape[2]
    size = math.ceil(length / math.ceil(length / CHUNK))  # even chunks, so that little is padding
    q, k, v = (
        F.pad(part, (0, 0, 0, -length % size)).unflatten(2, (-1, size))
        for part in (reads, writes, F.pad(values, (0, 1), value=1))
    )
    written = k.mT @ v  # (B, C, chunks, S, V + 1)
    first = torch.zeros_like(written[:, :, :1]) if memory is None else memory[:, :, None]
    memories = torch.cat([first, written], 2).cumsum(2)
    totals = (q @ k.mT).tril() @ v + q @ memories[:, :, :-1]
    return _normalise(totals.flatten(2, 3)[:, :, :length]), memories[:, :, -1]


def _normalise(totals: Tensor) -> Tensor:
    return totals[..., :-1] / (totals[..., -1:] + EPSILON)
