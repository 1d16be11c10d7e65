"""How far a model's geometric weights have moved."""

import torch
from torch import Tensor, nn

from geolip_model.analysis.watching import geometric_layers
from geolip_model.geometry.numerics import unit, widen
from geolip_model.layers.quaternion import QuaternionCompose
from geolip_model.layers.rotation import CayleyOrthogonal


@torch.no_grad()
def snapshot(module: nn.Module) -> dict[str, Tensor]:
    """Copies of each layer's anchors, quaternion weights and rotation, for `movement`."""
    copies = {}
    for depth, layer in geometric_layers(module).items():
        if hasattr(layer.observer, "anchors"):
            copies[f"anchor_movement.{depth}"] = unit(widen(layer.observer.anchors))
        if isinstance(compose := getattr(layer, "compose", None), QuaternionCompose):
            weights = [parameter.flatten() for parameter in compose.parameters()]
            copies[f"quaternion_movement.{depth}"] = widen(torch.cat(weights))
        if isinstance(rotation := getattr(layer, "rotation", None), CayleyOrthogonal):
            copies[f"cayley_movement.{depth}"] = rotation.matrix()
    return copies


def movement(before: dict[str, Tensor], after: dict[str, Tensor]) -> dict[str, float]:
    """The change between two snapshots, keyed `STAT.LAYER`.

    For anchors and the rotation it is the mean angle, in radians, through which an anchor or an
    axis has turned. For the quaternion weights it is |after − before| / |before|.
    """
    changes = {}
    for key, now in after.items():
        chords = (now - before[key]).norm(dim=-1)
        if now.ndim == 1:
            changes[key] = float(chords / before[key].norm())
        else:
            changes[key] = float(2 * (chords / 2).clamp_max(1).asin().mean())
    return changes
