"""AbstractPhil's GeoLIP Geometric Transformer.

Names are imported on first use, so reading a config does not import torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from geolip_model.config import MODERN, ModelConfig, StemConfig

if TYPE_CHECKING:  # a visible __getattr__ would let misspelt imports through the type checker
    from geolip_model._api import *  # noqa: F403
else:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module("geolip_model._api"), name)


__all__ = [
    "MODERN",
    "AnchorReadout",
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
    "compartment_outputs",
    "contrastive_loss",
    "cv_loss",
    "fit_procrustes",
    "from_geolip_core",
    "geo_transformer_esm2",
    "geo_transformer_small",
    "geo_transformer_vision",
    "gradient_norms",
    "maximal_update",
    "movement",
    "pentachoron_cv",
    "probe",
    "simplex_volume",
    "snapshot",
    "spread_loss",
]


def __dir__() -> list[str]:
    return list(__all__)
