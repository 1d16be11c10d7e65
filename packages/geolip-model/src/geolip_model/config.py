"""The model's settings. Importing this module does not import torch."""

import math
from dataclasses import dataclass, fields, replace
from typing import Any, Literal, get_args, get_origin

Architecture = Literal["geometric", "plain", "conv", "readout"]

MODERN: dict[str, Any] = {
    "pre_norm": True,
    "serial_streams": True,
    "output": "additive",
    "cross_layer_rotation": False,
    "alignment": "none",
}
"""The settings with which the model learns nearly as fast as a plain transformer."""

# The LayerNorm before the sphere sends every one-dimensional input to the same point.
_LEAST = {"manifold_dim": 2, "svd_rank": 0, "tap_dim": 0}


@dataclass(frozen=True, kw_only=True)
class ModelConfig:
    """The transformer's settings, under the model card's names and with its defaults."""

    architecture: Architecture = "geometric"
    """The model to train: the Geometric Transformer, a plain transformer of the same size,
    `ConvGeometricBackbone` for images, or the anchor read-out alone."""
    d_model: int = 512
    """Width of each token."""
    base_width: int | None = None
    """The `d_model` at which the learning rate was tuned. muP then keeps that learning rate right
    at any other width."""
    n_heads: int = 8
    """Attention heads in each stream; must divide `d_model`."""
    n_layers: int = 4
    """Number of geometric layers."""
    n_anchors: int = 32
    """Anchors in each layer's constellation, and in the read-out."""
    manifold_dim: int = 256
    """Dimension of the space whose unit sphere holds the embeddings and anchors."""
    n_comp: int = 8
    """Patchwork compartments, among which the anchors are dealt; at most `n_anchors`."""
    d_comp: int = 32
    """Features that each compartment produces."""
    context_dim: int = 128
    """Width of the geometric context that conditions stream B."""
    quat_dim: int = 64
    """Quaternions in the composition of the two streams."""
    dropout: float = 0.1
    """Dropout on attention weights, on each feed-forward output and on the read-out's input."""
    cross_layer_rotation: bool = True
    """Whether a learned rotation sits between consecutive layers."""
    geo_residual: bool = True
    """Whether patchwork features accumulate from layer to layer (v1.1) or not (v1.0)."""
    vocab_size: int | None = None
    """If set, the model takes token ids and returns logits over this many tokens."""
    max_seq_len: int = 2048
    """Longest sequence of token ids; used only with `vocab_size`."""
    cm_gate: bool = False
    """Gate each position's distance to each anchor by the volume of the simplex that they span."""
    svd_rank: int = 0
    """Add a summary of the spectrum of a layer's input, in this many channels, to its context."""
    tap_dim: int = 0
    """Add a position's states at earlier depths, each projected to this width, to its context."""
    rope: bool = False
    """Rotary positions in attention. With `vocab_size`, they replace the learned positions."""
    gate_bias: float = 0.0
    """Added to the output gate's initial bias; at -4 a layer starts near the identity."""
    copy_streams: bool = False
    """Start stream B with stream A's weights."""
    input_rotor: bool = False
    """Let the left factor of the Hamilton product depend on the layer's input."""
    alignment: Literal["cayley", "procrustes", "whitening", "none"] = "cayley"
    """How stream B is brought into stream A's basis."""
    composition: Literal["quaternion", "linear"] = "quaternion"
    """How the two streams are combined."""
    film: bool = True
    """Whether the geometry conditions stream B. Without it, the geometry is only observed."""
    attention: Literal["softmax", "anchor"] = "softmax"
    """Whether stream B's positions attend to each other, or exchange values through the anchors."""
    window: int | None = None
    """Stream A, or the plain control, attends only to positions less than this far away."""
    pre_norm: bool = False
    """Normalise the inputs of a stream's attention and feed-forward network, and not its sums."""
    serial_streams: bool = False
    """Stream B reads stream A's output, and not the layer's input."""
    output: Literal["gated", "additive"] = "gated"
    """Whether the composition replaces a share of the input, or is added to the streams' output."""
    pooling: Literal["mean", "readout"] = "mean"
    """Whether a transformer's positions are averaged, or are pooled by the anchor read-out."""

    def __post_init__(self) -> None:
        _check_types(self)
        if not (isinstance(self.gate_bias, int | float) and math.isfinite(self.gate_bias)):
            raise ValueError(f"gate_bias ({self.gate_bias!r}) must be a finite number")
        if not (isinstance(self.dropout, int | float) and 0 <= self.dropout < 1):
            raise ValueError(f"dropout ({self.dropout!r}) must be at least 0 and below 1")
        if self.d_model % self.n_heads and self.architecture != "readout":
            raise ValueError(f"n_heads ({self.n_heads}) must divide d_model ({self.d_model})")
        if self.n_comp > self.n_anchors:
            raise ValueError(f"n_comp ({self.n_comp}) cannot exceed n_anchors ({self.n_anchors})")
        self._check_options()
        if self.base_width is not None:
            try:
                self.at_base_width()
            except ValueError as error:
                raise ValueError(f"base_width is no possible d_model: {error}") from None

    def at_base_width(self) -> "ModelConfig":
        return replace(self, d_model=self.base_width or self.d_model, base_width=None)

    @property
    def is_linear(self) -> bool:
        """Whether no part attends over all pairs of positions, so that cost is linear in length."""
        return bool(self.window) and (self.attention == "anchor" or self.architecture == "plain")

    @property
    def reads_out(self) -> bool:
        """Whether the model ends in the anchor read-out."""
        return "readout" in (self.architecture, self.pooling)

    def _check_options(self) -> None:
        if self.reads_out and self.architecture == "conv":
            raise ValueError("architecture conv has no tokens, so its pooling cannot be readout")
        if self.reads_out and self.vocab_size is not None:
            raise ValueError("the read-out gives one vector for each row, so it has no vocab_size")
        for name in ("n_anchors", "manifold_dim"):
            if (self.cm_gate or self.architecture == "conv") and getattr(self, name) < 4:
                raise ValueError(
                    f"{name} ({getattr(self, name)}) must be at least 4 for the CM gate, whose "
                    "simplices join a position to four anchors"
                )
        for name in ("cm_gate", "svd_rank", "tap_dim"):
            if getattr(self, name) and not self.film:
                raise ValueError(f"{name} acts through FiLM, so it needs film to be true")
        if self.architecture == "conv" and (self.window or self.attention == "anchor"):
            raise ValueError("architecture conv has no attention, so no window or anchor attention")
        if self.copy_streams and self.attention == "anchor":
            raise ValueError("copy_streams needs attention to be softmax in both streams")
        if self.tap_dim and self.n_layers < 2:
            raise ValueError("tap_dim reads earlier layers, so n_layers must be at least 2")
        if self.input_rotor and self.composition != "quaternion":
            raise ValueError("input_rotor needs composition to be quaternion")
        width = self.d_model // self.n_heads
        if self.rope and width % 2 and self.architecture != "readout":
            raise ValueError(
                f"rope turns pairs of channels, but d_model / n_heads is odd ({width})"
            )


@dataclass(frozen=True, kw_only=True)
class StemConfig:
    """The settings of the ConvSVD image front end."""

    width: int = 64
    """Channels of the first two convolutions."""
    stages: int = 1
    """Pairs of convolutions. Each further pair has half the resolution and twice the channels."""
    rank: int = 16
    """Channels that the feature map is projected to before its spectrum is summarised."""
    patch: int = 4
    """Side, in pixels, of the square that becomes one token."""

    def __post_init__(self) -> None:
        _check_types(self)
        if self.stages > self.patch or self.patch % 2 ** (self.stages - 1):
            raise ValueError(
                f"patch ({self.patch}) must halve evenly for each of the stages ({self.stages}) "
                "after the first"
            )


def _check_types(config: ModelConfig | StemConfig) -> None:
    """An integer is a count, which starts at 1 unless `_LEAST` says otherwise."""
    for field in fields(config):
        name, value, least = field.name, getattr(config, field.name), _LEAST.get(field.name, 1)
        if field.type is bool and not isinstance(value, bool):
            raise ValueError(f"{name} ({value!r}) must be true or false")
        if get_origin(field.type) is Literal and value not in get_args(field.type):
            raise ValueError(f"{name} ({value!r}) must be one of {get_args(field.type)}")
        is_count = field.type is int or (field.type == int | None and value is not None)
        if is_count and (isinstance(value, bool) or not isinstance(value, int) or value < least):
            raise ValueError(f"{name} ({value!r}) must be an integer of at least {least}")
