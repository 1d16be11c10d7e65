"""Self-attention, the feed-forward network, and the two streams made of them."""

import torch.nn.functional as F
from torch import Tensor, nn

from geolip_model.geometry.rope import rope
from geolip_model.layers.context import FiLMLayer
from geolip_model.layers.masks import AttentionMask


class SelfAttention(nn.Module):
    """Fused multi-head attention. With `context_dim`, FiLM modulates Q and K, and never V."""

    def __init__(
        self,
        d_model: int,
        n_heads: int,
        dropout: float,
        context_dim: int | None = None,
        rotary: bool = False,
    ) -> None:
        super().__init__()
        self.n_heads, self.dropout, self.rotary = n_heads, dropout, rotary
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
        if self.rotary:  # after FiLM, which would otherwise mix up the turned channels
            q, k = rope(q), rope(k)
        heads = F.scaled_dot_product_attention(
            q,
            k,
            v,
            attn_mask=mask.bias,
            dropout_p=self.dropout if self.training else 0.0,
            is_causal=mask.is_causal and mask.bias is None,
        )
        if mask.blind is not None:
            heads = heads.masked_fill(mask.blind, 0)
        return self.out(heads.transpose(1, 2).flatten(2))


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
    """h = LayerNorm(x + Attention(x)), then LayerNorm(h + FFN(h))."""

    def __init__(
        self, d_model: int, n_heads: int, dropout: float, context_dim: int | None, rotary: bool
    ) -> None:
        super().__init__()
        self.attention = SelfAttention(d_model, n_heads, dropout, context_dim, rotary)
        self.attention_norm = nn.LayerNorm(d_model)
        self.ffn = FeedForward(d_model, 4 * d_model, dropout, context_dim)
        self.ffn_norm = nn.LayerNorm(d_model)

    def _encode(self, x: Tensor, mask: AttentionMask | None, context: Tensor | None) -> Tensor:
        h = self.attention_norm(x + self.attention(x, mask, context))
        return self.ffn_norm(h + self.ffn(h, context))


class ContentAttention(_Stream):
    """Stream A: a post-norm transformer layer that knows nothing of the geometry."""

    def __init__(
        self, d_model: int, n_heads: int = 8, dropout: float = 0.1, rope: bool = False
    ) -> None:
        super().__init__(d_model, n_heads, dropout, None, rope)

    def forward(self, x: Tensor, mask: AttentionMask | None = None) -> Tensor:
        return self._encode(x, mask, None)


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
    ) -> None:
        super().__init__(d_model, n_heads, dropout, context_dim, rope)

    def forward(self, x: Tensor, context: Tensor, mask: AttentionMask | None = None) -> Tensor:
        return self._encode(x, mask, context)
