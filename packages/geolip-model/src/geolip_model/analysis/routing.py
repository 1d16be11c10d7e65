"""How a layer uses its anchors. Anchor attention does so by unit `keys` (..., n_comp, dim)."""

import torch
from torch import Tensor

from geolip_model.geometry.numerics import unit, widen
from geolip_model.geometry.routing import address, deal
from geolip_model.layers.layer import GeoState


def closeness(state: GeoState, anchors: Tensor) -> Tensor:
    """(..., n_anchors): the cosine by which each position meets each anchor. A key may write to an
    anchor by either sign."""
    points = widen(sphere_points(state))
    hands = deal(unit(widen(anchors)), points.shape[-2])
    cos = torch.einsum("...cm,chm->...hc", points, hands).flatten(-2)[..., : len(anchors)]
    return cos.abs() if "keys" in state else cos


def nearest_anchors(state: GeoState, anchors: Tensor) -> Tensor:
    """(..., spheres): each position's nearest anchor on each of the layer's spheres."""
    cos, spheres = closeness(state, anchors), sphere_points(state).shape[-2]
    return torch.stack([cos[..., c::spheres].argmax(-1) * spheres + c for c in range(spheres)], -1)


def sphere_points(state: GeoState) -> Tensor:
    """(..., spheres, dim): what meets the anchors. Anchor k lies on the sphere k mod `spheres`."""
    return state.get("keys", state.get("points", state["embedding"][..., None, :]))


def collisions(keys: Tensor, anchors: Tensor, padding: Tensor | None) -> Tensor:
    """(B, L): of what a query equal to a position's key would read, the share that others wrote."""
    writes = address(widen(keys).transpose(1, 2), widen(anchors))
    real = writes if padding is None else writes.masked_fill(padding[:, None, :, None], 0)
    own, total = writes.square().sum(-1), (writes * real.sum(2, keepdim=True)).sum(-1)
    return 1 - (own / total).mean(1)


def slot_use(keys: Tensor, anchors: Tensor) -> Tensor:
    """The share of the slots that keys (N, n_comp, dim) fill: exp of the entropy of their mean
    address, summed over compartments, over the number of slots."""
    shares = address(widen(keys).transpose(0, 1)[None], widen(anchors))[0].mean(1)
    return torch.special.entr(shares).sum(-1).exp().sum() / (2 * len(anchors))
