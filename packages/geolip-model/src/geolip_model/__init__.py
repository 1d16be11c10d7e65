"""AbstractPhil's GeoLIP Geometric Transformer.

Names are imported on first use, so reading a config does not import torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from geolip_model.config import ModelConfig, StemConfig

if TYPE_CHECKING:
    from geolip_model.attention import ContentAttention, GeometricAttention
    from geolip_model.context import FiLMLayer, PositionGeometricContext
    from geolip_model.conv import ConvGeometricBackbone
    from geolip_model.drift import movement, snapshot
    from geolip_model.geolip_core import from_geolip_core
    from geolip_model.layer import GeometricTransformerLayer
    from geolip_model.losses import bridge_loss, contrastive_loss, cv_loss, spread_loss
    from geolip_model.observer import ConstellationObserver, ManifoldProjection
    from geolip_model.plain import PlainTransformer
    from geolip_model.presets import (
        build_transformer,
        geo_transformer_esm2,
        geo_transformer_small,
        geo_transformer_vision,
    )
    from geolip_model.probes import gradient_norms, probe
    from geolip_model.procrustes import fit_procrustes
    from geolip_model.quaternion import QuaternionCompose
    from geolip_model.rotation import CayleyOrthogonal
    from geolip_model.simplex import cm_validity, pentachoron_cv, simplex_volume
    from geolip_model.stem import ConvSVD
    from geolip_model.summaries import cloud_similarity
    from geolip_model.transformer import GeometricTransformer

__all__ = [
    "CayleyOrthogonal",
    "ConstellationObserver",
    "ContentAttention",
    "ConvGeometricBackbone",
    "ConvSVD",
    "FiLMLayer",
    "GeometricAttention",
    "GeometricTransformer",
    "GeometricTransformerLayer",
    "ManifoldProjection",
    "ModelConfig",
    "PlainTransformer",
    "PositionGeometricContext",
    "QuaternionCompose",
    "StemConfig",
    "bridge_loss",
    "build_transformer",
    "cloud_similarity",
    "cm_validity",
    "contrastive_loss",
    "cv_loss",
    "fit_procrustes",
    "from_geolip_core",
    "geo_transformer_esm2",
    "geo_transformer_small",
    "geo_transformer_vision",
    "gradient_norms",
    "movement",
    "pentachoron_cv",
    "probe",
    "simplex_volume",
    "snapshot",
    "spread_loss",
]

_MODULES = {
    "CayleyOrthogonal": "rotation",
    "ConstellationObserver": "observer",
    "ContentAttention": "attention",
    "ConvSVD": "stem",
    "FiLMLayer": "context",
    "GeometricAttention": "attention",
    "GeometricTransformer": "transformer",
    "GeometricTransformerLayer": "layer",
    "ManifoldProjection": "observer",
    "PlainTransformer": "plain",
    "PositionGeometricContext": "context",
    "QuaternionCompose": "quaternion",
    "build_transformer": "presets",
    "from_geolip_core": "geolip_core",
    "geo_transformer_esm2": "presets",
    "geo_transformer_small": "presets",
    "geo_transformer_vision": "presets",
    "probe": "probes",
    "gradient_norms": "probes",
    "snapshot": "drift",
    "movement": "drift",
    "cloud_similarity": "summaries",
    "ConvGeometricBackbone": "conv",
    "bridge_loss": "losses",
    "contrastive_loss": "losses",
    "cv_loss": "losses",
    "spread_loss": "losses",
    "cm_validity": "simplex",
    "pentachoron_cv": "simplex",
    "simplex_volume": "simplex",
    "fit_procrustes": "procrustes",
}

if not TYPE_CHECKING:  # a visible __getattr__ would let misspelt imports through the type checker

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return list(__all__)
