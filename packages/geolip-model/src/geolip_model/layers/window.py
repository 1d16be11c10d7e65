"""Softmax attention to nearby positions, in blocks, so that no (L, L) matrix is built."""

import torch
import torch.nn.functional as F
from torch import Tensor

from geolip_model.layers.masks import AttentionMask


def attend_nearby(
    q: Tensor, k: Tensor, v: Tensor, window: int, mask: AttentionMask, dropout: float
) -> Tensor:
    """Position i attends to each j with |i − j| < `window`. All are (B, H, L, d).

    `q` may be shorter than `k`, and then stands for the last positions.
    """
    queries, length = q.shape[2], k.shape[2]
    key_bias = q.new_zeros(1, length) if mask.key_bias is None else mask.key_bias.to(q.dtype)
    if torch.compiler.is_exporting() or length <= 2 * window or mask.is_pairwise:
        bias = key_bias[:, None, None] if mask.bias is None else mask.bias
        return _attend(q, k, v, bias, length - queries, window, mask.is_causal, dropout)

    # A block of `window` queries sees the block before it, its own and, unless causal, the next.
    tail, span = -length % window, window * (2 if mask.is_causal else 3)
    margins = (window, tail + span - 2 * window)

    def blocks(heads: Tensor, padding: tuple[int, int], size: int) -> Tensor:
        padded = F.pad(heads.transpose(1, 2), (0, 0, 0, 0, *padding)).unflatten(1, (-1, window))
        return _neighbours(padded, size // window).flatten(0, 1).transpose(1, 2)

    bias = F.pad(key_bias, margins, value=-torch.inf).unflatten(1, (-1, window))
    bias = _neighbours(bias, span // window).expand(len(q), -1, -1).flatten(0, 1)[:, None, None]
    q = blocks(q, (length - queries, tail), window)
    k, v = blocks(k, margins, span), blocks(v, margins, span)
    heads = _attend(q, k, v, bias, window, window, mask.is_causal, dropout).transpose(1, 2)
    heads = heads.reshape(-1, length + tail, *heads.shape[2:])
    return heads[:, length - queries : length].transpose(1, 2)


def _neighbours(blocks: Tensor, count: int) -> Tensor:
    """(B, n, W, ...) to (B, n − count + 1, count·W, ...): each run of `count` blocks, joined."""
    runs = blocks.shape[1] - count + 1
    return torch.cat([blocks[:, start : start + runs] for start in range(count)], 2)


def _attend(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    bias: Tensor,
    first: int,
    window: int,
    is_causal: bool,
    dropout: float,
) -> Tensor:
    """The first query stands at the key numbered `first`."""
    places = torch.arange(k.shape[2], device=k.device)
    behind = places[first : first + q.shape[2], None] - places
    outside = (behind.abs() >= window) | (behind < 0) if is_causal else behind.abs() >= window
    bias = torch.where(outside, -torch.inf, bias)
    blind = bias.isneginf().all(-1, keepdim=True)  # some kernels give such a row NaN
    heads = F.scaled_dot_product_attention(q, k, v, bias.masked_fill(blind, 0), dropout)
    return heads.masked_fill(blind, 0)
