"""How anchor attention uses its anchors, from a layer's unit `keys` (..., n_comp, dim)."""

import torch
from torch import Tensor

from geolip_model.geometry.numerics import unit, widen
from geolip_model.geometry.routing import address, deal


def routed_to(keys: Tensor, anchors: Tensor) -> Tensor:
    """(..., n_comp): the anchor that each key writes to most, by either of its two slots."""
    n_comp = keys.shape[-2]
    closeness = torch.einsum("...cm,chm->...ch", widen(keys), deal(unit(widen(anchors)), n_comp))
    return closeness.abs().argmax(-1) * n_comp + torch.arange(n_comp, device=keys.device)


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
