"""One geometric layer."""

import torch
from torch import Tensor, nn

from geolip_model.config import ModelConfig
from geolip_model.layers.alignment import RunningAlignment, align
from geolip_model.layers.attention import AnchorStream, ContentAttention, GeometricAttention
from geolip_model.layers.context import Block, PositionGeometricContext
from geolip_model.layers.masks import AttentionMask
from geolip_model.layers.observer import ConstellationObserver, ManifoldProjection
from geolip_model.layers.parts import Parts
from geolip_model.layers.quaternion import LinearCompose, QuaternionCompose
from geolip_model.layers.rotation import CayleyOrthogonal
from geolip_model.layers.spectrum import SpectrumContext
from geolip_model.layers.taps import Taps

GeoState = dict[str, Tensor]


class Gate(nn.Module):
    """g = σ(Linear([a, b])): for each channel, the share that passes."""

    def __init__(self, in_features: int, channels: int) -> None:
        super().__init__()
        self.linear = nn.Linear(in_features, channels)

    def forward(self, a: Tensor, b: Tensor) -> Tensor:
        return self.linear(torch.cat([a, b], -1)).sigmoid()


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
    """Observe, attend in two streams, align, compose and gate. `depth` layers come before it."""

    def __init__(self, config: ModelConfig, depth: int = 0) -> None:
        super().__init__()
        c, d, pw_dim = config, config.d_model, config.n_comp * config.d_comp
        residual, last = c.geo_residual and c.film, depth == c.n_layers - 1  # only FiLM reads it
        self.config = config
        self.projection = ManifoldProjection(d, c.manifold_dim)
        self.observer = ConstellationObserver(
            c.manifold_dim, c.n_anchors, c.n_comp, c.d_comp, c.cm_gate
        )
        sizes = c.n_anchors, pw_dim, c.manifold_dim, c.context_dim
        self.context = PositionGeometricContext(*sizes, residual and depth > 0) if c.film else None
        self.spectrum = SpectrumContext(d, c.svd_rank, c.context_dim) if c.svd_rank else None
        self.taps = Taps(d, c.tap_dim, c.context_dim, depth, last) if c.tap_dim else None
        self.content = ContentAttention(d, c.n_heads, c.dropout, c.rope, c.window, c.pre_norm)
        self.geometric = _stream_b(c)
        self.rotation = _alignment(c.alignment, d)
        composer = QuaternionCompose if c.composition == "quaternion" else LinearCompose
        self.compose = composer(d, c.quat_dim)
        self.turn = _zero_linear(d, 4 * c.quat_dim) if c.input_rotor else None
        self.decode = Block(4 * c.quat_dim, d)
        self.gate = Gate(2 * d, d)
        self.gate.linear.bias.data += c.gate_bias
        self.geo_residual = GeometricResidual(pw_dim) if residual else None
        if c.copy_streams and not self.gate.linear.weight.is_meta:
            self.geometric.load_state_dict(self.content.state_dict(), strict=False)

    def forward(
        self,
        x: Tensor,
        mask: AttentionMask | None = None,
        previous: GeoState | None = None,
        rotation_matrix: Tensor | None = None,
    ) -> tuple[Tensor, GeoState]:
        """Map (B, L, D) to (B, L, D) and the state, given the `previous` layer's state.

        A stack passes `rotation_matrix` ready made.
        """
        mask = AttentionMask() if mask is None else mask
        seen = self.observer(self.projection(x))
        state = seen | self._curate(x, mask, seen, {} if previous is None else previous)

        content = self.content(x, mask)
        given = content if self.config.serial_streams else x
        if self.config.attention == "anchor":
            anchors = self.observer.anchors
            geometric, state["keys"] = self.geometric(given, state["geo_ctx"], mask, anchors)
        else:
            geometric = self.geometric(given, state["geo_ctx"], mask)
        aligned = align(self.rotation, geometric, content, mask, rotation_matrix)

        turn = () if self.turn is None else (self.turn(x),)
        composed = self.compose(content, aligned, *turn)
        decoded = self.decode(composed)
        if self.config.output == "gated":
            out = x + self.gate(x, decoded) * (decoded - x)
        else:
            streams = geometric if self.config.serial_streams else content + geometric - x
            out = streams + self.gate(x, decoded) * decoded
        return out, dict(state, content=content, geometric=geometric, composed=composed)

    def _curate(
        self, x: Tensor, mask: AttentionMask, seen: GeoState, previous: GeoState
    ) -> GeoState:
        """`geo_ctx`, and the fields that carry the geometry on to the next layer."""
        if self.context is None:
            return {"geo_ctx": x.new_zeros(*x.shape[:-1], self.config.context_dim)}
        carried, residual = {}, previous.get("geo_residual")
        context = self.context(seen, residual)
        if self.spectrum is not None:
            context = context + self.spectrum(x, mask)
        if self.taps is not None:
            context, carried["taps"] = self.taps(x, context, previous.get("taps"))
        if self.geo_residual is not None:
            carried["geo_residual"] = self.geo_residual(seen["patchwork"], residual)
        return dict(carried, geo_ctx=context)


def _stream_b(c: ModelConfig) -> nn.Module:
    if c.attention == "anchor":
        return AnchorStream(c)
    context_dim = c.context_dim if c.film else 0
    return GeometricAttention(c.d_model, c.n_heads, context_dim, c.dropout, c.rope, c.pre_norm)


def _alignment(kind: str, dim: int) -> nn.Module:
    if kind == "cayley":
        return CayleyOrthogonal(dim)
    return nn.Identity() if kind == "none" else RunningAlignment(dim, whiten=kind == "whitening")


def _zero_linear(in_features: int, out_features: int) -> nn.Linear:
    linear = nn.Linear(in_features, out_features, bias=False)
    nn.init.zeros_(linear.weight)
    return linear
