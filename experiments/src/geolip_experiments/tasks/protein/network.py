"""The ridge's prediction for each substitution, and a transformer's correction to it."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from geolip_data import Batch
from geolip_data.protein import RESIDUES
from geolip_experiments.schema import Config
from geolip_experiments.tasks.protein.ridge import ridge_effects, site_features, variant_values
from geolip_model import build_transformer

INPUT_DROPOUT = 0.8  # a few proteins have fewer sites than the stem has weights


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


class VariantScorer(nn.Module):
    """From a protein's encoded windows to a score for each variant."""

    ridge: Tensor

    def __init__(self, config: Config, info: dict[str, Any]) -> None:
        super().__init__()
        self.register_buffer("ridge", torch.tensor(info["ridge"]), persistent=False)
        width = config.model.d_model
        self.stem = nn.Sequential(
            nn.Dropout(INPUT_DROPOUT), nn.Linear(info["width"] + RESIDUES + 3, width)
        )
        self.backbone = build_transformer(config.model)
        self.head = SubstitutionHead(width)

    def forward(self, batch: Batch) -> Tensor:
        """(rows, variants). Each window passes through once, for all of its substitutions."""
        used, states = self._substitutions(batch)
        effects = ridge_effects(batch, self.ridge).float()
        effects[used] += self.head.out(states)[..., 0]
        return variant_values(effects, batch["cells"])

    def embeddings(self, batch: Batch) -> Tensor:
        """(rows, variants, width): the sum of the states of a variant's substitutions."""
        used, states = self._substitutions(batch)
        padded = states.new_zeros(*used.shape, *states.shape[1:]).index_put((used,), states)
        return variant_values(padded, batch["cells"])

    def _substitutions(self, batch: Batch) -> tuple[Tensor, Tensor]:
        used = batch["wild"][..., 0] >= 0
        windows = {name: batch[name][used] for name in ("wild", "hidden", "profile", "marginals")}
        tokens = self.stem(site_features(windows))
        states = self.backbone(tokens, key_padding_mask=windows["wild"] < 0)
        return used, self.head(states, windows["wild"], windows["marginals"])
