"""The one mask routine, shared by both streams and by the plain transformer."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

Memory = dict[Any, Any]  # what each part keeps of the positions that it has read

_NEGLIGIBLE = -1e3  # float masks often write -1e4 or -1e9 for -inf


class AttentionMask(NamedTuple):
    """Every mask of a forward pass, merged once into what fused attention takes."""

    bias: Tensor | None = None
    """Added to the attention logits; broadcasts to (B, H, L, L)."""
    blind: Tensor | None = None
    """True for a query that may see no key; broadcasts to (B, H, L, 1). Its output is zero."""
    padding: Tensor | None = None
    """(B, L), True at padded positions."""
    is_causal: bool = False
    """Whether future keys are blocked. A `bias`, if there is one, blocks them already."""
    key_bias: Tensor | None = None
    """(B, L): the share of `bias` that `key_padding_mask` gives."""
    is_pairwise: bool = False
    """Whether `bias` says more than `key_bias` and `is_causal` do."""
    memory: Memory | None = None
    """In generation: the earlier positions, which the parts read and bring up to date."""

    def visible(self) -> Tensor:
        """Given a `bias`: True where every head of a query sees a key. Broadcasts to (B, L, L)."""
        assert self.bias is not None and self.blind is not None
        return ((self.bias > _NEGLIGIBLE) & ~self.blind).all(1)


def merge_masks(
    x: Tensor,
    n_heads: int,
    attn_mask: Tensor | None = None,
    key_padding_mask: Tensor | None = None,
    is_causal: bool = False,
    linear: bool = False,
) -> AttentionMask:
    """Merge the masks for `x`, which is (B, L, D).

    A boolean mask blocks where it is True, and a float mask is added to the logits. `attn_mask`
    is (L, L), (B, L, L) or (B·H, L, L), and `key_padding_mask` is (B, L). A `linear` model takes
    no `bias` unless it is given an `attn_mask`.
    """
    if attn_mask is None and key_padding_mask is None:
        return AttentionMask(is_causal=is_causal)

    batch, length, _ = x.shape
    # A very negative float can round to -inf, so blind rows are found in attention's own dtype.
    autocast = torch.is_autocast_enabled(x.device.type) and x.dtype != torch.float64
    dtype = torch.get_autocast_dtype(x.device.type) if autocast else x.dtype
    bias = x.new_zeros((1, 1, 1, length), dtype=dtype)
    padding = keys = None

    if attn_mask is not None:
        square = (length, length)
        shapes = [square, (batch, *square), (batch * n_heads, *square)]
        pairs = _as_bias("attn_mask", attn_mask, shapes, dtype)
        bias = bias + (pairs if pairs.ndim == 2 else pairs.unflatten(0, (batch, -1)))
    if key_padding_mask is not None:
        keys = _as_bias("key_padding_mask", key_padding_mask, [(batch, length)], dtype)
        bias = bias + keys[:, None, None]
        padding = keys <= _NEGLIGIBLE
    if linear and attn_mask is None:
        return AttentionMask(None, None, padding, is_causal, keys)
    if is_causal:
        bias = bias + x.new_full((length, length), -torch.inf, dtype=dtype).triu(1)

    # Some kernels return NaN for a row of -inf, so the row is opened here and zeroed afterwards.
    blind = bias.isneginf().all(-1, keepdim=True)
    return AttentionMask(
        bias.masked_fill(blind, 0), blind, padding, is_causal, keys, attn_mask is not None
    )


def require_causal(attn_mask: Tensor, length: int) -> None:
    """Anchors hold sums over positions, so they can follow no other mask over pairs."""
    future = torch.ones(length, length, dtype=torch.bool, device=attn_mask.device).triu(1)
    blocked = attn_mask if attn_mask.dtype == torch.bool else attn_mask <= _NEGLIGIBLE
    if (
        torch.compiler.is_compiling()  # which cannot look at the mask's values
        or attn_mask.shape[-2:] != future.shape
        or not ((blocked == future) & (future | (attn_mask == 0))).all()
    ):
        raise ValueError(
            "anchor attention cannot express this attn_mask; use is_causal and key_padding_mask"
        )


def _as_bias(name: str, mask: Tensor, shapes: list[tuple[int, ...]], dtype: torch.dtype) -> Tensor:
    if not any(mask.shape == shape for shape in shapes):
        expected = " or ".join(str(shape) for shape in shapes)
        raise ValueError(f"{name} has shape {tuple(mask.shape)}; expected {expected}")
    if mask.dtype == torch.bool:
        return torch.zeros_like(mask, dtype=dtype).masked_fill(mask, -torch.inf)
    if not mask.is_floating_point():
        raise TypeError(f"{name} must be boolean (True = blocked) or float, not {mask.dtype}")
    return mask.to(dtype)
