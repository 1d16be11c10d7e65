"""AdamW, with or without Muon; their schedule; and their state as named tensors."""

import math
import warnings

import torch
from torch import Tensor, nn

from geolip_data.encoders import TopLayers
from geolip_experiments.schema.tree import TrainConfig
from geolip_experiments.training.muon import Muon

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

    def __init__(self, network: nn.Module, config: TrainConfig) -> None:
        self.config = config
        self._named = dict(network.named_parameters())
        self.parameters = list(self._named.values())
        device, decay = self.parameters[0].device, config.weight_decay
        self.rate = torch.zeros((), device=device)
        self.encoder_rate = torch.zeros((), device=device)

        tops = (part for part in network.modules() if isinstance(part, TopLayers))
        pretrained = dict.fromkeys(parameter for top in tops for parameter in top.parameters())
        matrices = _hidden_matrices(network) if config.optimizer == "muon" else {}
        hidden = [each for each in matrices if each not in pretrained]
        apart = {*hidden, *pretrained}
        rest = [item for item in self._named.items() if item[1] not in apart]
        groups = [
            {"params": [p for name, p in rest if _decays(name, p)], "weight_decay": decay},
            {"params": [p for name, p in rest if not _decays(name, p)], "weight_decay": 0.0},
        ]
        if pretrained:
            groups.append({"params": [*pretrained], "lr": self.encoder_rate, "weight_decay": 0.0})
        cuda = device.type == "cuda"
        self.adamw = torch.optim.AdamW(groups, lr=self.rate, fused=True, capturable=cuda)
        self._parts: list[torch.optim.Optimizer] = [self.adamw]
        if hidden:
            self._parts.append(Muon(hidden, self.rate, decay))

    def set_progress(self, progress: float) -> None:
        self.rate.fill_(rate := learning_rate(self.config, progress))
        self.encoder_rate.fill_(rate * self.config.encoder_lr / self.config.lr)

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
        for part in self._parts:
            part.param_groups[0]["weight_decay"] = decay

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
