"""AdamW, with or without Muon; their schedule; and their state as named tensors."""

import math
import warnings
from collections import defaultdict
from collections.abc import Mapping

import torch
from torch import Tensor, nn

from geolip_data.encoders import TopLayers
from geolip_experiments.schema.tree import TrainConfig
from geolip_experiments.training.muon import Muon
from geolip_model.scaling import RateFactor

# Steps outside the graph are meant: the first few, and each epoch's short last one.
warnings.filterwarnings("ignore", "This instance was constructed with capturable=True")

NARROW = 16  # a matrix with a shorter side gains nothing from Muon


def learning_rate(config: TrainConfig, progress: float) -> float:
    """A linear rise, then a cosine to zero, as `progress` goes from 0 to 1."""
    if progress < config.warmup:
        return config.lr * progress / config.warmup
    return (
        config.lr * (1 + math.cos(math.pi * (progress - config.warmup) / (1 - config.warmup))) / 2
    )


class Optimizer:
    """`step` reads nothing on the host that changes within an epoch, so a graph can replay it."""

    def __init__(
        self, network: nn.Module, config: TrainConfig, factors: Mapping[Tensor, RateFactor] = {}
    ) -> None:
        """`factors` are those of muP. They change no weight's decay in a step."""
        self.config = config
        self._named = dict(network.named_parameters())
        self.parameters = list(self._named.values())
        device = self.parameters[0].device

        tops = (part for part in network.modules() if isinstance(part, TopLayers))
        pretrained = {parameter for top in tops for parameter in top.parameters()}
        matrices = _hidden_matrices(network) if config.optimizer == "muon" else {}
        hidden = {p: factors.get(p, RateFactor()).muon for p in matrices if p not in pretrained}
        alike = defaultdict(list)  # by the factor of their rate, and whether they decay
        for name, parameter in self._named.items():
            if parameter in pretrained:
                alike[config.encoder_lr / config.lr, False].append(parameter)
            elif parameter not in hidden:
                factor = factors.get(parameter, RateFactor()).adam
                alike[factor, _decays(name, parameter)].append(parameter)
        self._rates = {factor: torch.zeros((), device=device) for factor, _ in [(1.0, 0), *alike]}
        self.rate = self._rates[1]
        groups = [
            {"params": members, "lr": self._rates[factor], "decay_factor": decays / factor}
            for (factor, decays), members in alike.items()
        ]
        cuda = device.type == "cuda"
        self.adamw = torch.optim.AdamW(groups, lr=self.rate, fused=True, capturable=cuda)
        self._parts: list[torch.optim.Optimizer] = [self.adamw]
        if hidden:
            self._parts.append(Muon(hidden, self.rate, config.weight_decay))
        self.set_weight_decay(config.weight_decay)

    def set_progress(self, progress: float) -> None:
        for factor, rate in self._rates.items():
            rate.fill_(factor * learning_rate(self.config, progress))

    def step(self) -> None:
        if self.config.clip:
            nn.utils.clip_grad_norm_(self.parameters, self.config.clip)
        for part in self._parts:
            part.step()
        self.zero_grad()

    def zero_grad(self) -> None:
        for parameter in self.parameters:
            parameter.grad = None

    def set_weight_decay(self, decay: float) -> None:
        for group in (group for part in self._parts for group in part.param_groups):
            group["weight_decay"] = decay * group.get("decay_factor", 1)

    def forget(self, parameter: Tensor, rows: list[int]) -> None:
        """Drop the momentum of rows that were moved by hand."""
        if state := self.adamw.state.get(parameter):
            state["exp_avg"][rows] = 0

    def state(self) -> dict[str, Tensor]:
        return {
            f"{name}/{slot}": tensor
            for part in self._parts
            for name, parameter in self._named.items()
            for slot, tensor in part.state.get(parameter, {}).items()
        }

    def load(self, tensors: dict[str, Tensor]) -> None:
        owners = {
            parameter: part
            for part in self._parts
            for group in part.param_groups
            for parameter in group["params"]
        }
        for key, tensor in tensors.items():
            name, _, slot = key.rpartition("/")
            parameter = self._named[name]
            owners[parameter].state[parameter][slot] = tensor.to(parameter.device, copy=True)


def _decays(name: str, parameter: Tensor) -> bool:
    # The compartments' biases and norms are stacked into matrices, but are still biases and norms.
    return parameter.ndim >= 2 and "bias" not in name and "norm" not in name


def _hidden_matrices(network: nn.Module) -> dict[Tensor, None]:
    """The weights of linear maps and convolutions, in order. Not the head's, nor embeddings."""
    return dict.fromkeys(
        part.weight
        for name, part in network.named_modules()
        if isinstance(part, nn.Linear | nn.Conv2d)
        and not name.startswith("head")
        and min(part.weight.flatten(1).shape) >= NARROW
    )
