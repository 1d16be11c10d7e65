"""The control: an ordinary transformer with as many parameters as the geometric one."""

from dataclasses import asdict, replace

import torch
from torch import Tensor, nn

from geolip_model.config import ModelConfig
from geolip_model.layers.attention import FeedForward, SelfAttention
from geolip_model.layers.masks import AttentionMask, Memory
from geolip_model.layers.parts import Parts
from geolip_model.stack import Stack
from geolip_model.transformer import GeometricTransformer


class PlainLayer(Parts):
    """h = x + Attention(LayerNorm(x)), then h + FFN(LayerNorm(h))."""

    def __init__(self, config: ModelConfig, hidden: int) -> None:
        super().__init__()
        self.attention_norm = nn.LayerNorm(config.d_model)
        self.attention = SelfAttention(
            config.d_model, config.n_heads, config.dropout, rotary=config.rope, window=config.window
        )
        self.ffn_norm = nn.LayerNorm(config.d_model)
        self.ffn = FeedForward(config.d_model, hidden, config.dropout)

    def forward(self, x: Tensor, mask: AttentionMask | None = None) -> Tensor:
        h = x + self.attention(self.attention_norm(x), mask)
        return h + self.ffn(self.ffn_norm(h))


class PlainTransformer(Stack):
    """A pre-norm transformer, sized to the geometric model that the same settings describe.

    It keeps `d_model` and `n_heads`, so it is deeper than `n_layers`: see `len(model.layers)`.
    """

    architecture = "plain"

    def _add_layers(self) -> None:
        depth, hidden = _matching_size(self.config)
        for i in range(depth):
            self.add_module(f"layer_{i}", PlainLayer(self.config, hidden))

    def forward(
        self,
        tokens: Tensor,
        attn_mask: Tensor | None = None,
        key_padding_mask: Tensor | None = None,
        is_causal: bool = False,
        memory: Memory | None = None,
    ) -> Tensor:
        """As `GeometricTransformer.forward`, with no state to return."""
        x = self._read_in(tokens, memory)
        mask = self._mask(x, attn_mask, key_padding_mask, is_causal, memory)
        for layer in self.layers:
            x = layer(x, mask)
        return self._read_out(x, mask)


def _matching_size(config: ModelConfig) -> tuple[int, int]:
    """The nearest depth with an FFN of 4·d_model, and the FFN width that closes the gap. Under
    muP, the depth is that of the base width."""
    d = config.d_model
    settings = asdict(replace(config, architecture="geometric", vocab_size=None, pooling="mean"))
    with torch.device("meta"):
        geometric = GeometricTransformer(**settings)
        standard = _count(PlainLayer(config, 4 * d))
    budget = _count(geometric) - _count(geometric.final_norm)
    depth = round(budget / standard)
    if config.base_width:
        depth, _ = _matching_size(config.at_base_width())
    hidden = max(d, 4 * d + (budget / depth - standard) / (2 * d + 1))
    # Tensor cores want multiples of 8, which is too coarse a step for a narrow model.
    step = 8 if d >= 128 else 1
    return depth, step * round(hidden / step)


def _count(module: nn.Module) -> int:
    return sum(parameter.numel() for parameter in module.parameters())
