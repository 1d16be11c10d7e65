"""Per-position taps: what a position was at earlier depths, as context for this one."""

import torch
from torch import Tensor, nn

from geolip_model.layers.context import Block


class Taps(nn.Module):
    """Read the taps of the `depth` layers before, and add this layer's unless it is the `last`."""

    def __init__(
        self, d_model: int, tap_dim: int, context_dim: int, depth: int, last: bool
    ) -> None:
        super().__init__()
        self.read = Block(depth * tap_dim, context_dim) if depth else None
        self.write = None if last else nn.Linear(d_model, tap_dim)

    def forward(self, x: Tensor, context: Tensor, taps: Tensor | None) -> tuple[Tensor, Tensor]:
        """The context with the earlier taps added, and the taps so far side by side."""
        parts = [] if taps is None else [taps]
        if self.read is not None:
            context = context + self.read(taps)
        if self.write is not None:
            parts.append(self.write(x))
        return context, torch.cat(parts, -1)
