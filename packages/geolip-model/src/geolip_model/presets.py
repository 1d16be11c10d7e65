"""Ways to build a model: from a config, or from one of the card's presets."""

from dataclasses import asdict, fields, replace
from typing import Any

from geolip_model.config import ModelConfig
from geolip_model.plain import PlainTransformer
from geolip_model.readout import AnchorReadout
from geolip_model.stack import Stack
from geolip_model.transformer import GeometricTransformer

_SMALL = ModelConfig(
    d_model=256, n_anchors=16, manifold_dim=128, n_comp=4, d_comp=16, context_dim=64, quat_dim=32
)
_VISION = replace(_SMALL, d_model=384, n_anchors=32, n_comp=8)
_ESM2 = ModelConfig(d_model=1280, n_heads=16, n_layers=6)


def build_transformer(config: ModelConfig) -> Stack:
    """The model that `config.architecture` names."""
    others = {"plain": PlainTransformer, "readout": AnchorReadout}
    settings = {field.name: getattr(config, field.name) for field in fields(ModelConfig)}
    return others.get(config.architecture, GeometricTransformer)(**settings)


def geo_transformer_small(name: str = "geo_small", **overrides: Any) -> GeometricTransformer:
    """Width 256: the card's CIFAR-10 model."""
    return GeometricTransformer(name, **asdict(_SMALL) | overrides)


def geo_transformer_vision(name: str = "geo_vision", **overrides: Any) -> GeometricTransformer:
    """Width 384, for patch tokens."""
    return GeometricTransformer(name, **asdict(_VISION) | overrides)


def geo_transformer_esm2(name: str = "geo_esm2", **overrides: Any) -> GeometricTransformer:
    """Width 1280, that of ESM-2 650M."""
    return GeometricTransformer(name, **asdict(_ESM2) | overrides)
