"""Rotary position embedding (Su et al., RoFormer)."""

import torch
from torch import Tensor

from geolip_model.geometry.numerics import widen

_BASE = 10_000


def rope(heads: Tensor, first: int = 0) -> Tensor:
    """Turn channels (c, c + d/2) of (..., L, d) at position t by the angle t·10000^(−2c/d).

    Positions are counted from `first`.
    """
    length, half = heads.shape[-2], heads.shape[-1] // 2
    low, high = widen(heads).chunk(2, -1)
    rates = _BASE ** (-torch.arange(half, device=heads.device, dtype=low.dtype) / half)
    angles = torch.arange(first, first + length, device=heads.device)[:, None] * rates
    cos, sin = angles.cos(), angles.sin()
    return torch.cat([low * cos - high * sin, low * sin + high * cos], -1).to(heads.dtype)
