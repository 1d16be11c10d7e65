"""The model's settings. Importing this module does not import torch."""

from dataclasses import dataclass
from typing import Literal, get_args

Architecture = Literal["geometric", "plain"]


@dataclass(frozen=True, kw_only=True)
class ModelConfig:
    """The transformer's settings, under the model card's names and with its defaults."""

    architecture: Architecture = "geometric"
    """The card's model, or a plain pre-norm transformer of the same size as a control."""
    d_model: int = 512
    """Width of each token."""
    n_heads: int = 8
    """Attention heads in each stream; must divide `d_model`."""
    n_layers: int = 4
    """Number of geometric layers."""
    n_anchors: int = 32
    """Anchors in each layer's constellation."""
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
    """Dropout on attention weights and on each feed-forward output."""
    cross_layer_rotation: bool = True
    """Whether a learned rotation sits between consecutive layers."""
    geo_residual: bool = True
    """Whether patchwork features accumulate from layer to layer (v1.1) or not (v1.0)."""
    vocab_size: int | None = None
    """If set, the model takes token ids and returns logits over this many tokens."""
    max_seq_len: int = 2048
    """Longest sequence of token ids; used only with `vocab_size`."""

    def __post_init__(self) -> None:
        if self.architecture not in get_args(Architecture):
            raise ValueError(
                f"architecture ({self.architecture!r}) must be one of {get_args(Architecture)}"
            )
        _require_counts(
            self,
            "d_model",
            "n_heads",
            "n_layers",
            "n_anchors",
            "n_comp",
            "d_comp",
            "context_dim",
            "quat_dim",
            "max_seq_len",
        )
        # The LayerNorm before the sphere sends every one-dimensional input to the same point.
        _require_counts(self, "manifold_dim", minimum=2)
        if self.vocab_size is not None:
            _require_counts(self, "vocab_size")
        for name in ("cross_layer_rotation", "geo_residual"):
            if not isinstance(value := getattr(self, name), bool):
                raise ValueError(f"{name} ({value!r}) must be true or false")
        if not (isinstance(self.dropout, int | float) and 0 <= self.dropout < 1):
            raise ValueError(f"dropout ({self.dropout!r}) must be at least 0 and below 1")
        if self.d_model % self.n_heads:
            raise ValueError(f"n_heads ({self.n_heads}) must divide d_model ({self.d_model})")
        if self.n_comp > self.n_anchors:
            raise ValueError(f"n_comp ({self.n_comp}) cannot exceed n_anchors ({self.n_anchors})")


@dataclass(frozen=True, kw_only=True)
class StemConfig:
    """The settings of the ConvSVD image front end."""

    width: int = 64
    """Channels of the two convolutions."""
    rank: int = 16
    """Channels that the feature map is projected to before its spectrum is summarised."""
    patch: int = 4
    """Side, in pixels, of the square that becomes one token."""

    def __post_init__(self) -> None:
        _require_counts(self, "width", "rank", "patch")


def _require_counts(config: object, *names: str, minimum: int = 1) -> None:
    for name in names:
        value = getattr(config, name)
        if isinstance(value, bool) or not isinstance(value, int) or value < minimum:
            raise ValueError(f"{name} ({value!r}) must be an integer of at least {minimum}")
