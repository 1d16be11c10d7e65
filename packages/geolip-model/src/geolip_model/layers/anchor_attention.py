"""Attention whose positions exchange values through the anchors, at a cost linear in length."""

import torch
from torch import Tensor, nn

from geolip_model.geometry.numerics import unit, widen
from geolip_model.geometry.routing import address, attend, attend_causally
from geolip_model.layers.context import FiLMLayer
from geolip_model.layers.masks import AttentionMask


class AnchorAttention(nn.Module):
    """Each compartment is a head with a memory of two slots for each of its anchors.

    With `context_dim`, FiLM modulates the input from which queries and keys are made.
    """

    def __init__(
        self, d_model: int, manifold_dim: int, n_comp: int, d_comp: int, context_dim: int = 0
    ) -> None:
        super().__init__()
        self.n_comp = n_comp
        self.film = FiLMLayer(d_model, context_dim) if context_dim else None
        self.query = nn.Linear(d_model, n_comp * manifold_dim, bias=False)
        self.key = nn.Linear(d_model, n_comp * manifold_dim, bias=False)
        self.value = nn.Linear(d_model, n_comp * d_comp)
        self.out = nn.Linear(n_comp * d_comp, d_model)
        self.key.weight.data.copy_(self.query.weight.data)  # like addresses like from the start

    def forward(
        self, x: Tensor, mask: AttentionMask, context: Tensor | None, anchors: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The output (B, L, D), and the unit keys (B, L, n_comp, manifold_dim)."""
        seen = x if self.film is None else self.film(x, context)
        projected = self.query(seen), self.key(seen), self.value(x)
        # Sums over thousands of positions need float32.
        with torch.autocast(x.device.type, enabled=False):
            q, k, v = (widen(z).unflatten(-1, (self.n_comp, -1)).transpose(1, 2) for z in projected)
            keys = unit(k)
            reads, writes = address(unit(q), widen(anchors)), address(keys, widen(anchors))
            if mask.key_bias is not None:  # adding it to a logit would scale the key's weight so
                writes = writes * widen(mask.key_bias).exp()[:, None, :, None]
            if not mask.is_causal:
                heads = attend(reads, writes, v)
            elif mask.memory is None:
                heads, _ = attend_causally(reads, writes, v)
            else:
                heads, mask.memory[self] = attend_causally(reads, writes, v, mask.memory.get(self))
        heads = heads.transpose(1, 2).flatten(2).to(projected[2].dtype)
        return self.out(heads), keys.transpose(1, 2)
