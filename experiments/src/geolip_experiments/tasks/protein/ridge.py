"""The protein task's baseline: a ridge regression on each variant's rank within its assay."""

import torch
import torch.nn.functional as F
from torch import Tensor

from geolip_data import Batch, Split
from geolip_data.protein import RESIDUES

ALPHA = 3000.0
EMPHASIS = 3.0  # scales all features but the hidden state, so that they are penalised less


def site_features(batch: Batch) -> Tensor:
    """(..., sites, D + 23). None of them depends on which sites were masked."""
    wild = batch["wild"][..., None] == torch.arange(RESIDUES, device=batch["wild"].device)
    parts = batch["hidden"].float(), EMPHASIS * wild, EMPHASIS * batch["profile"]
    return torch.cat(parts, -1)


def ridge_effects(batch: Batch, weights: Tensor) -> Tensor:
    """(rows, windows, sites, 20): the effect of every substitution."""
    sites, marginals = site_features(batch), batch["marginals"]
    of_site, of_marginals, of_new = weights.split([sites.shape[-1], marginals.shape[-1], RESIDUES])
    return (sites @ of_site)[..., None] + EMPHASIS * (marginals @ of_marginals + of_new)


def variant_values(effects: Tensor, cells: Tensor) -> Tensor:
    """(rows, variants, ...): the sum of (rows, windows, sites, 20, ...) over a variant's cells."""
    rows = torch.arange(len(cells), device=cells.device)[:, None, None]
    picked = effects.flatten(1, 3)[rows, cells.long()]
    real = (cells >= 0).view(*cells.shape, *[1] * (picked.ndim - 3))
    return picked.where(real, 0).sum(2)


def fit_ridge(train: Split, alpha: float = ALPHA) -> list[float]:
    """Features are centred within each assay, since a shift of a whole assay changes no rank."""
    gram, moment = torch.zeros(()).double(), torch.zeros(()).double()
    totals: dict[int, Tensor] = {}
    for batch in train.batches(1):
        real, assay = batch["index"] >= 0, int(batch["assay"])
        x = _design(batch)[real].double()
        gram, moment = gram + x.T @ x, moment + x.T @ batch["rank"][real].double()
        totals[assay] = totals.get(assay, 0) + F.pad(x, (0, 1), value=1).sum(0)
    for total in totals.values():
        gram -= total[:-1].outer(total[:-1]) / total[-1]
    return torch.linalg.solve(gram + alpha * torch.eye(len(gram)), moment).float().tolist()


def _design(batch: Batch) -> Tensor:
    sites, marginals = site_features(batch), batch["marginals"]
    cells = marginals.shape[:-1]
    parts = sites[..., None, :], EMPHASIS * marginals, EMPHASIS * torch.eye(RESIDUES)
    return variant_values(torch.cat([p.expand(*cells, -1) for p in parts], -1), batch["cells"])
