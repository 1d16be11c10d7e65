"""Projection onto the sphere, and observation from a constellation of anchors."""

import torch.nn.functional as F
from torch import Tensor, nn

from geolip_model.geometry.anchors import spread_anchors
from geolip_model.geometry.numerics import unit
from geolip_model.layers.anchor_gate import AnchorGate
from geolip_model.layers.patchwork import Patchwork

_TEMPERATURE = 0.1


class ManifoldProjection(nn.Module):
    """e = unit(LayerNorm(Linear(x))): each position's point on the unit sphere.

    With several `spheres`, the points on all of them stand side by side.
    """

    def __init__(self, d_model: int, manifold_dim: int, spheres: int = 1) -> None:
        super().__init__()
        self.linear = nn.Linear(d_model, spheres * manifold_dim)
        self.norm = nn.LayerNorm(manifold_dim)
        self.shape = spheres, manifold_dim

    def forward(self, x: Tensor) -> Tensor:
        return unit(self.norm(self.linear(x).unflatten(-1, self.shape))).flatten(-2)


class ConstellationObserver(nn.Module):
    """Measure points on the sphere against learned anchors, and interpret the distances."""

    def __init__(
        self,
        dim: int,
        n_anchors: int = 32,
        n_comp: int = 8,
        d_comp: int = 32,
        cm_gate: bool = False,
    ) -> None:
        super().__init__()
        self.anchors = nn.Parameter(spread_anchors(n_anchors, dim))
        self.patchwork = Patchwork(n_anchors, n_comp, d_comp)
        self.bridge = nn.Linear(n_comp * d_comp, n_anchors)
        self.gate = AnchorGate() if cm_gate else None

    def forward(self, embedding: Tensor) -> dict[str, Tensor]:
        """Observe unit vectors of shape (..., dim)."""
        anchors = unit(self.anchors)
        cos = F.linear(embedding, anchors)
        triangulation = distances = 1 - cos
        if self.gate is not None:
            distances = triangulation * self.gate(embedding, anchors, cos)
        patchwork = self.patchwork(distances)
        return {
            "embedding": embedding,
            "triangulation": triangulation,
            "cos_to_anchors": cos,
            "assignment": (cos / _TEMPERATURE).softmax(-1),
            "nearest": cos.argmax(-1),
            "patchwork": patchwork,
            "bridge": self.bridge(patchwork),
        }
