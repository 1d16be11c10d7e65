"""One geometric layer."""

import torch
from torch import Tensor, nn

from geolip_model.attention import ContentAttention, GeometricAttention
from geolip_model.config import ModelConfig
from geolip_model.context import Block, PositionGeometricContext
from geolip_model.masks import AttentionMask
from geolip_model.observer import ConstellationObserver, ManifoldProjection
from geolip_model.parts import Parts
from geolip_model.quaternion import QuaternionCompose
from geolip_model.rotation import CayleyOrthogonal, rotate

GeoState = dict[str, Tensor]


class Gate(nn.Module):
    """g = σ(Linear([x, decoded])): the share of the output that is new."""

    def __init__(self, d_model: int) -> None:
        super().__init__()
        self.linear = nn.Linear(2 * d_model, d_model)

    def forward(self, x: Tensor, decoded: Tensor) -> Tensor:
        return self.linear(torch.cat([x, decoded], -1)).sigmoid()


class GeometricResidual(nn.Module):
    """r ← r + σ(Linear(p)) ⊙ LayerNorm(Linear(p)) for patchwork p. The gate starts nearly shut."""

    def __init__(self, pw_dim: int) -> None:
        super().__init__()
        self.gate = nn.Linear(pw_dim, pw_dim)
        self.linear = nn.Linear(pw_dim, pw_dim)
        self.norm = nn.LayerNorm(pw_dim)
        nn.init.zeros_(self.gate.weight)
        nn.init.constant_(self.gate.bias, -3.0)

    def forward(self, patchwork: Tensor, residual: Tensor | None = None) -> Tensor:
        write = self.gate(patchwork).sigmoid() * self.norm(self.linear(patchwork))
        return write if residual is None else residual + write


class GeometricTransformerLayer(Parts):
    """Observe, attend in two streams, align, compose and gate.

    The `first` layer of a stack has no geometric residual to read.
    """

    def __init__(self, config: ModelConfig, first: bool = False) -> None:
        super().__init__()
        c, pw_dim = config, config.n_comp * config.d_comp
        self.projection = ManifoldProjection(c.d_model, c.manifold_dim)
        self.observer = ConstellationObserver(c.manifold_dim, c.n_anchors, c.n_comp, c.d_comp)
        self.context = PositionGeometricContext(
            c.n_anchors, pw_dim, c.manifold_dim, c.context_dim, history=c.geo_residual and not first
        )
        self.content = ContentAttention(c.d_model, c.n_heads, c.dropout)
        self.geometric = GeometricAttention(c.d_model, c.n_heads, c.context_dim, c.dropout)
        self.rotation = CayleyOrthogonal(c.d_model)
        self.compose = QuaternionCompose(c.d_model, c.quat_dim)
        self.decode = Block(4 * c.quat_dim, c.d_model)
        self.gate = Gate(c.d_model)
        self.geo_residual = GeometricResidual(pw_dim) if c.geo_residual else None

    def forward(
        self,
        x: Tensor,
        mask: AttentionMask | None = None,
        geo_residual: Tensor | None = None,
        rotation_matrix: Tensor | None = None,
    ) -> tuple[Tensor, GeoState]:
        """Map (B, L, D) to (B, L, D) and the state. A stack passes `rotation_matrix` ready made."""
        seen = self.observer(self.projection(x))
        geo_ctx = self.context(seen, geo_residual)

        content = self.content(x, mask)
        geometric = self.geometric(x, geo_ctx, mask)
        aligned = rotate(self.rotation, geometric, rotation_matrix)

        composed = self.compose(content, aligned)
        decoded = self.decode(composed)
        out = x + self.gate(x, decoded) * (decoded - x)

        state = dict(seen, geo_ctx=geo_ctx, content=content, geometric=geometric, composed=composed)
        if self.geo_residual is not None:
            state["geo_residual"] = self.geo_residual(seen["patchwork"], geo_residual)
        return out, state
