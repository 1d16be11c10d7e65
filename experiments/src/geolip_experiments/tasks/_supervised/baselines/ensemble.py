"""A weighted sum of members' outputs. A baseline by itself is an ensemble of one."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from geolip_data import Batch
from geolip_experiments.archive import Tensors
from geolip_experiments.errors import UserError
from geolip_experiments.schema import Config
from geolip_experiments.tasks._plugins import Plugins
from geolip_experiments.tasks._supervised.baselines.boosting import Trees
from geolip_experiments.tasks._supervised.baselines.kernel import Waves
from geolip_experiments.tasks._supervised.baselines.ngrams import NGramLinear, text_columns
from geolip_experiments.tasks._supervised.baselines.pool import Member
from geolip_experiments.tasks._supervised.network import FixedLinear, Network
from geolip_experiments.tasks._supervised.novelty import Novelty


class Ensemble(Novelty):
    shares: Tensor

    def __init__(self, config: Config, info: dict[str, Any], weights: Tensors) -> None:
        super().__init__(info)
        specs = info["predictor"]["members"]
        self.members = nn.ModuleList(
            _module(config, info, spec, member_weights(weights, n)) for n, spec in enumerate(specs)
        )
        self.register_buffer("shares", torch.tensor([spec["weight"] for spec in specs]))
        if "neighbours" in info:
            self.neighbours.copy_(weights["neighbours"])

    def forward(self, batch: Batch) -> Tensor:
        outputs = [member(batch).to(self.shares) for member in self.members]
        return torch.stack(outputs, -1) @ self.shares


def assemble(
    info: dict[str, Any], start: Tensors, members: Sequence[Member]
) -> tuple[dict[str, Any], Tensors]:
    """The info and the weights of their ensemble. It keeps only the inputs that a member reads, so
    one that does without the encoder neither loads nor carries it."""
    specs: list[dict[str, Any]] = [{"weight": 1.0} | member.spec for member in members]
    reads = {kind for spec in specs for kind in spec["reads"]}
    known = info["inputs"] | {"ngrams": text_columns(info)}
    unused: tuple[str, ...] = (
        () if any("states" in kind for kind in reads) else ("encoder", "neighbours")
    )
    unused += () if "tokens" in reads else ("vocabulary", "texts_with")
    info = {key: value for key, value in info.items() if not key.startswith(unused)}
    info["inputs"] = {kind: names for kind, names in known.items() if kind in reads}
    info["predictor"] = {"members": specs, "parameters": sum(s["parameters"] for s in specs)}
    weights = {f"{n}.{k}": t for n, member in enumerate(members) for k, t in member.weights.items()}
    return info, weights | ({"neighbours": start["neighbours"]} if "neighbours" in info else {})


def member_weights(weights: Tensors, number: int) -> Tensors:
    return {k.partition(".")[2]: t for k, t in weights.items() if k.startswith(f"{number}.")}


def _module(
    config: Config, info: dict[str, Any], spec: dict[str, Any], weights: Tensors
) -> nn.Module:
    if own_kind := {"boosting": Trees, "kernel": Waves, "ngrams": NGramLinear}.get(spec["kind"]):
        return own_kind(info, spec, weights)
    module: nn.Module
    if spec["kind"] == "linear":
        module = FixedLinear(info | {"linear": spec["reads"]})
    elif spec["kind"] == "network":
        own = {k: v for k, v in info.items() if k != "neighbours"}
        own["inputs"] = {kind: info["inputs"][kind] for kind in spec["reads"]}
        model = replace(config.model, **spec["settings"])
        config = config.model_copy(update={"model": model})
        module = Plugins(config).swap_parts(Network(config, own))
    else:
        raise UserError(f"This release has no predictor {spec['kind']!r}. Upgrade GeoLIP Lab.")
    module.load_state_dict(weights)
    return module
