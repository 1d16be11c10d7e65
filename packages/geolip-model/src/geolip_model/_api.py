"""The package's public names. Importing them imports torch."""

from geolip_model.analysis.drift import movement, snapshot
from geolip_model.analysis.probes import gradient_norms, probe
from geolip_model.analysis.procrustes import fit_procrustes
from geolip_model.analysis.summaries import cloud_similarity
from geolip_model.conv import ConvGeometricBackbone
from geolip_model.geolip_core import from_geolip_core
from geolip_model.geometry.simplex import cm_validity, pentachoron_cv, simplex_volume
from geolip_model.layers.attention import ContentAttention, GeometricAttention
from geolip_model.layers.context import FiLMLayer, PositionGeometricContext
from geolip_model.layers.layer import GeometricTransformerLayer
from geolip_model.layers.observer import ConstellationObserver, ManifoldProjection
from geolip_model.layers.quaternion import QuaternionCompose
from geolip_model.layers.rotation import CayleyOrthogonal
from geolip_model.layers.stem import ConvSVD
from geolip_model.losses import bridge_loss, contrastive_loss, cv_loss, spread_loss
from geolip_model.plain import PlainTransformer
from geolip_model.presets import (
    build_transformer,
    geo_transformer_esm2,
    geo_transformer_small,
    geo_transformer_vision,
)
from geolip_model.readout import AnchorReadout, compartment_outputs
from geolip_model.scaling import maximal_update
from geolip_model.transformer import GeometricTransformer
