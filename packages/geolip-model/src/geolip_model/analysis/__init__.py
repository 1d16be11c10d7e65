"""Looking into a model: probes, drift and Procrustes analysis."""

from geolip_model.analysis.probes import observe, summarise_all, undisturbed
from geolip_model.analysis.routing import closeness, nearest_anchors, sphere_points
from geolip_model.analysis.summaries import MERGED, effective_rank, merged_anchors
from geolip_model.analysis.watching import (
    LayerCall,
    geometric_layers,
    layers_of,
    representations,
    watch,
)

__all__ = [
    "MERGED",
    "LayerCall",
    "closeness",
    "effective_rank",
    "geometric_layers",
    "layers_of",
    "merged_anchors",
    "nearest_anchors",
    "observe",
    "representations",
    "sphere_points",
    "summarise_all",
    "undisturbed",
    "watch",
]
