"""The protein task's baseline: a ridge regression on each variant's rank within its assay."""

from typing import Any

import torch
from torch import Tensor, nn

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


class Line(nn.Module):
    """The ridge or the zero-shot score, as a predictor by itself."""

    ridge: Tensor

    def __init__(self, info: dict[str, Any], kind: str = "linear") -> None:
        super().__init__()
        self.info, self.kind = info, kind
        self.register_buffer("ridge", torch.tensor(info["ridge"]), persistent=False)

    def forward(self, batch: Batch) -> Tensor:
        if self.kind == "zero_shot":
            slope, intercept = self.info["zero_shot"]
            return slope * batch["zero_shot"] + intercept
        values = variant_values(ridge_effects(batch, self.ridge), batch["cells"])
        return values + self.info.get("ridge_bias", 0)


def fit_lines(train: Split) -> dict[str, Any]:
    """For `info`: the ridge's weights and bias, and the line that scales the zero-shot score."""
    ridge = _fit_ridge(train)
    line, columns = Line({"ridge": ridge.tolist()}), []
    for batch in train.batches(1):
        parts = line(batch), batch["rank"], batch["zero_shot"], (batch["cells"] >= 0).sum(-1)
        columns.append(torch.stack(parts)[:, batch["index"] >= 0])
    values, truth, zero_shot, counts = torch.cat(columns, 1)
    spread = zero_shot.std().clamp(min=1e-6)
    if counts.max() <= 1:  # which cannot show what one more substitution costs. The encoder can.
        cost = zero_shot.mean() * values.std() / spread - values.mean()
        ridge[-RESIDUES:] += cost / EMPHASIS
        values = values + cost * counts
    slope = 0.5 * truth.std() / spread  # as for a correlation of 0.5
    return {
        "ridge": ridge.tolist(),
        "ridge_bias": (truth - values).mean().item(),
        "zero_shot": [slope.item(), (truth - slope * zero_shot).mean().item()],
    }


def _fit_ridge(train: Split) -> Tensor:
    """Features are centred within each assay, since a shift of a whole assay changes no rank."""
    gram, moment = torch.zeros(()).double(), torch.zeros(()).double()
    totals: dict[int, Tensor] = {}
    for batch in train.batches(1):
        real, assay = batch["index"] >= 0, int(batch["assay"])
        x, y = _design(batch)[real].double(), batch["rank"][real].double()
        gram, moment = gram + x.T @ x, moment + x.T @ y
        totals[assay] = totals.get(assay, 0) + torch.cat(
            [x, y[:, None], torch.ones(len(y), 1)], 1
        ).sum(0)
    for features, ranks, count in (total.split([len(gram), 1, 1]) for total in totals.values()):
        gram -= features.outer(features) / count
        moment -= features * ranks / count
    return torch.linalg.solve(gram + ALPHA * torch.eye(len(gram)), moment).float()


def _design(batch: Batch) -> Tensor:
    sites, marginals = site_features(batch), batch["marginals"]
    cells = marginals.shape[:-1]
    parts = sites[..., None, :], EMPHASIS * marginals, EMPHASIS * torch.eye(RESIDUES)
    return variant_values(torch.cat([p.expand(*cells, -1) for p in parts], -1), batch["cells"])
