"""Rotary position embedding (Su et al., RoFormer)."""

import torch
from torch import Tensor

from geolip_model.geometry.numerics import widen

_BASE = 10_000


def rope(heads: Tensor) -> Tensor:
    """Turn channels (c, c + d/2) of (..., L, d) at position t by the angle t·10000^(−2c/d)."""
    length, half = heads.shape[-2], heads.shape[-1] // 2
    first, second = widen(heads).chunk(2, -1)
    rates = _BASE ** (-torch.arange(half, device=heads.device, dtype=first.dtype) / half)
    angles = torch.arange(length, device=heads.device)[:, None] * rates
    cos, sin = angles.cos(), angles.sin()
    return torch.cat([first * cos - second * sin, first * sin + second * cos], -1).to(heads.dtype)
