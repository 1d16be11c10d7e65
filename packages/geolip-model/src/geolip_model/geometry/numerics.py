"""Arithmetic that half precision would spoil."""

import torch
from torch import Tensor


def widen(x: Tensor) -> Tensor:
    """Return `x` in float32, or as it is if it is already wider."""
    return x if x.dtype == torch.float64 else x.float()


def unit(x: Tensor, dim: int = -1) -> Tensor:
    """x / |x| along `dim`. A zero vector stays zero, in float16 too."""
    wide = widen(x)
    return (wide * torch.rsqrt((wide * wide).sum(dim, keepdim=True) + 1e-12)).to(x.dtype)
