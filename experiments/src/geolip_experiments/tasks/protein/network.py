"""The ridge's prediction for each substitution, and a network's correction to it."""

from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from geolip_data import Batch
from geolip_data.protein import RESIDUES
from geolip_experiments.schema import Config
from geolip_experiments.tasks.protein.ridge import ridge_effects, site_features, variant_values
from geolip_model import ModelConfig, build_transformer

INPUT_DROPOUT = 0.8  # a few proteins have fewer sites than the stem has weights
REACH = 2  # neighbours on each side of a site


class SubstitutionHead(nn.Module):
    """Scores each of a site's 20 residues from its state, the two residues and the marginals."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.site = nn.Linear(width, width)
        self.marginals = nn.Linear(4, width)
        self.old = nn.Embedding(RESIDUES + 1, width)
        self.new = nn.Parameter(0.3 * torch.randn(RESIDUES, width))
        self.out = nn.Linear(width, 1, bias=False)
        nn.init.normal_(self.old.weight, std=0.3)
        nn.init.zeros_(self.out.weight)

    def forward(self, states: Tensor, wild: Tensor, marginals: Tensor) -> Tensor:
        """(windows, sites, 20, width): a state for each substitution, which `out` scores."""
        site = self.site(states) + self.old(wild.clamp(min=0))
        return F.gelu(site[..., None, :] + self.new + self.marginals(marginals))


class SiteReadout(nn.Module):
    """The read-out of each site with its neighbours in the window, which are marked by offset."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.offsets = nn.Parameter(0.3 * torch.randn(2 * REACH + 1, config.d_model))
        self.model = build_transformer(replace(config, architecture="readout"))

    def forward(self, states: Tensor, padding: Tensor) -> Tensor:
        """From (windows, sites, width) to (windows, sites, n_anchors)."""
        tokens = F.pad(states, (0, 0, REACH, REACH)).unfold(1, len(self.offsets), 1).mT
        outside = F.pad(padding, (REACH, REACH), value=True).unfold(1, len(self.offsets), 1)
        outside = (outside | padding[..., None]).flatten(0, 1)
        features = self.model((tokens + self.offsets).flatten(0, 1), outside)
        return features.unflatten(0, padding.shape)


class VariantScorer(nn.Module):
    """From a protein's encoded windows to a score for each variant.

    A read-out takes each site's neighbours as its tokens, and scores all 20 residues there.
    """

    ridge: Tensor

    def __init__(self, config: Config, info: dict[str, Any]) -> None:
        super().__init__()
        self.register_buffer("ridge", torch.tensor(info["ridge"]), persistent=False)
        self.bias = info.get("ridge_bias", 0)
        model, width = config.model, config.model.d_model
        self.stem = nn.Sequential(
            nn.Dropout(INPUT_DROPOUT), nn.Linear(info["width"] + RESIDUES + 3, width)
        )
        has_layers = model.architecture != "readout"
        self.backbone = build_transformer(replace(model, pooling="mean")) if has_layers else None
        self.readout = SiteReadout(model) if model.reads_out else None
        self.head: Any = (
            nn.Linear(model.n_anchors, RESIDUES) if self.readout else SubstitutionHead(width)
        )
        for weights in self.head.parameters() if self.readout else ():
            nn.init.zeros_(weights)

    def forward(self, batch: Batch) -> Tensor:
        """(rows, variants). Each window passes through once, for all of its substitutions."""
        used, states = self._substitutions(batch)
        effects = ridge_effects(batch, self.ridge).float()
        effects[used] += (
            self.head(states[:, :, 0]) if self.readout else self.head.out(states)[..., 0]
        )
        return variant_values(effects, batch["cells"]) + self.bias

    def embeddings(self, batch: Batch) -> Tensor:
        """(rows, variants, width): the sum of the states of a variant's substitutions."""
        used, states = self._substitutions(batch)
        padded = states.new_zeros(*used.shape, *states.shape[1:]).index_put((used,), states)
        return variant_values(padded, batch["cells"])

    def _substitutions(self, batch: Batch) -> tuple[Tensor, Tensor]:
        used = batch["wild"][..., 0] >= 0
        windows = {name: batch[name][used] for name in ("wild", "hidden", "profile", "marginals")}
        states, padding = self.stem(site_features(windows)), windows["wild"] < 0
        if self.backbone is not None:
            states = self.backbone(states, key_padding_mask=padding)
        if self.readout:
            return used, self.readout(states, padding)[:, :, None].expand(-1, -1, RESIDUES, -1)
        return used, self.head(states, windows["wild"], windows["marginals"])
