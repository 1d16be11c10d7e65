"""Self-attention, the feed-forward network, and the two streams made of them."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from geolip_model.config import ModelConfig
from geolip_model.geometry.rope import rope
from geolip_model.layers.anchor_attention import AnchorAttention
from geolip_model.layers.context import FiLMLayer
from geolip_model.layers.masks import AttentionMask, Memory
from geolip_model.layers.window import attend_nearby


class SelfAttention(nn.Module):
    """Fused multi-head attention. With `context_dim`, FiLM modulates Q and K, and never V."""

    def __init__(
        self,
        d_model: int,
        n_heads: int,
        dropout: float,
        context_dim: int | None = None,
        rotary: bool = False,
        window: int | None = None,
    ) -> None:
        super().__init__()
        self.n_heads, self.dropout, self.rotary, self.window = n_heads, dropout, rotary, window
        self.query_scale = 1.0  # muP divides a logit by the head's size, and not by its root
        self.qkv = nn.Linear(d_model, 3 * d_model)
        self.film = FiLMLayer(2 * d_model, context_dim) if context_dim else None
        self.out = nn.Linear(d_model, d_model)
        # The same start as nn.MultiheadAttention.
        nn.init.xavier_uniform_(self.qkv.weight)
        nn.init.zeros_(self.qkv.bias)
        nn.init.zeros_(self.out.bias)

    def forward(
        self, x: Tensor, mask: AttentionMask | None = None, context: Tensor | None = None
    ) -> Tensor:
        mask = AttentionMask() if mask is None else mask
        if self.film is None:
            q, k, v = self.qkv(x).chunk(3, -1)
        else:
            qk, v = self.qkv(x).split(2 * x.shape[-1], -1)
            q, k = self.film(qk, context).chunk(2, -1)
        q, k, v = (z.unflatten(-1, (self.n_heads, -1)).transpose(1, 2) for z in (q, k, v))
        if self.query_scale != 1:
            q = q * self.query_scale
        if mask.memory is not None and self.window:
            k, v = _with_earlier(mask.memory, self, torch.stack([k, v]), self.window - 1)
        if self.rotary:  # after FiLM, which would otherwise mix up the turned channels
            q, k = rope(q, first=k.shape[2] - q.shape[2]), rope(k)
        dropout = self.dropout if self.training else 0.0
        if self.window:
            heads = attend_nearby(q, k, v, self.window, mask, dropout)
        else:
            causal = mask.is_causal and mask.bias is None
            heads = F.scaled_dot_product_attention(q, k, v, mask.bias, dropout, causal)
        if mask.blind is not None:
            heads = heads.masked_fill(mask.blind, 0)
        return self.out(heads.transpose(1, 2).flatten(2))


def _with_earlier(memory: Memory, owner: nn.Module, new: Tensor, keep: int) -> Tensor:
    """Keys and values (2, B, H, L, d), after those in `memory`, which then holds the last few."""
    both = torch.cat([memory[owner], new], 3) if owner in memory else new
    memory[owner] = both[:, :, :, max(0, both.shape[3] - keep) :].clone()
    return both


class FeedForward(nn.Module):
    """Linear, GELU, Linear, dropout. With `context_dim`, FiLM modulates the hidden layer."""

    def __init__(
        self, d_model: int, hidden: int, dropout: float, context_dim: int | None = None
    ) -> None:
        super().__init__()
        self.up = nn.Linear(d_model, hidden)
        self.film = FiLMLayer(hidden, context_dim) if context_dim else None
        self.down = nn.Linear(hidden, d_model)
        self.dropout = nn.Dropout(dropout)

    def forward(self, x: Tensor, context: Tensor | None = None) -> Tensor:
        hidden = F.gelu(self.up(x))
        if self.film is not None:
            hidden = self.film(hidden, context)
        return self.dropout(self.down(hidden))


class _Stream(nn.Module):
    """h = LayerNorm(x + Attention(x)), then LayerNorm(h + FFN(h)).

    With `pre_norm`: h = x + Attention(LayerNorm(x)), then h + FFN(LayerNorm(h)).
    """

    def __init__(
        self, attention: nn.Module, d_model: int, dropout: float, context_dim: int, pre_norm: bool
    ) -> None:
        super().__init__()
        self.pre_norm = pre_norm
        self.attention = attention
        self.attention_norm = nn.LayerNorm(d_model)
        self.ffn = FeedForward(d_model, 4 * d_model, dropout, context_dim)
        self.ffn_norm = nn.LayerNorm(d_model)

    def _attention_input(self, x: Tensor) -> Tensor:
        return self.attention_norm(x) if self.pre_norm else x

    def _finish(self, h: Tensor, context: Tensor | None = None) -> Tensor:
        """From h, the sum of the input and the attention's output."""
        if self.pre_norm:
            return h + self.ffn(self.ffn_norm(h), context)
        h = self.attention_norm(h)
        return self.ffn_norm(h + self.ffn(h, context))


class ContentAttention(_Stream):
    """Stream A: a transformer layer that knows nothing of the geometry."""

    def __init__(
        self,
        d_model: int,
        n_heads: int = 8,
        dropout: float = 0.1,
        rope: bool = False,
        window: int | None = None,
        pre_norm: bool = False,
    ) -> None:
        attention = SelfAttention(d_model, n_heads, dropout, None, rope, window)
        super().__init__(attention, d_model, dropout, 0, pre_norm)

    def forward(self, x: Tensor, mask: AttentionMask | None = None) -> Tensor:
        return self._finish(x + self.attention(self._attention_input(x), mask, None))


class GeometricAttention(_Stream):
    """Stream B: the same layer, with Q, K and the FFN's hidden layer modulated by the context.

    A `context_dim` of 0 leaves FiLM out.
    """

    def __init__(
        self,
        d_model: int,
        n_heads: int = 8,
        context_dim: int = 128,
        dropout: float = 0.1,
        rope: bool = False,
        pre_norm: bool = False,
    ) -> None:
        attention = SelfAttention(d_model, n_heads, dropout, context_dim, rope)
        super().__init__(attention, d_model, dropout, context_dim, pre_norm)

    def forward(self, x: Tensor, context: Tensor, mask: AttentionMask | None = None) -> Tensor:
        return self._finish(x + self.attention(self._attention_input(x), mask, context), context)


class AnchorStream(_Stream):
    """Stream B with attention through the anchors."""

    def __init__(self, config: ModelConfig) -> None:
        c, context_dim = config, config.context_dim if config.film else 0
        attention = AnchorAttention(c.d_model, c.manifold_dim, c.n_comp, c.d_comp, context_dim)
        super().__init__(attention, c.d_model, c.dropout, context_dim, c.pre_norm)

    def forward(
        self, x: Tensor, context: Tensor, mask: AttentionMask, anchors: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The stream, and the keys of `AnchorAttention`."""
        attended, keys = self.attention(self._attention_input(x), mask, context, anchors)
        return self._finish(x + attended, context), keys
