"""AdamW, its schedule, and its state as named tensors."""

import math

import torch
from torch import Tensor, nn

from geolip_experiments.config.schema import TrainConfig


def learning_rate(config: TrainConfig, progress: float) -> float:
    """A linear rise, then a cosine to zero, as `progress` goes from 0 to 1."""
    if progress < config.warmup:
        return config.lr * progress / config.warmup
    return (
        config.lr * (1 + math.cos(math.pi * (progress - config.warmup) / (1 - config.warmup))) / 2
    )


class Optimizer:
    def __init__(self, network: nn.Module, config: TrainConfig) -> None:
        self.config = config
        named = sorted(network.named_parameters(), key=lambda item: not _decays(*item))
        self.names, self.parameters = zip(*named, strict=True)
        decayed = sum(_decays(*item) for item in named)
        groups = [
            {"params": self.parameters[:decayed], "weight_decay": config.weight_decay},
            {"params": self.parameters[decayed:], "weight_decay": 0.0},
        ]
        self.adamw = torch.optim.AdamW(groups, lr=config.lr, fused=True)

    def step(self, progress: float) -> None:
        if self.config.clip:
            nn.utils.clip_grad_norm_(self.parameters, self.config.clip, foreach=True)
        for group in self.adamw.param_groups:
            group["lr"] = learning_rate(self.config, progress)
        self.adamw.step()
        self.adamw.zero_grad()

    def set_weight_decay(self, decay: float) -> None:
        self.adamw.param_groups[0]["weight_decay"] = decay

    def forget(self, parameter: Tensor, rows: list[int]) -> None:
        """Drop the momentum of rows that were moved by hand."""
        if state := self.adamw.state.get(parameter):
            state["exp_avg"][rows] = 0

    def state(self) -> dict[str, Tensor]:
        return {
            f"{self.names[index]}/{slot}": tensor
            for index, slots in self.adamw.state_dict()["state"].items()
            for slot, tensor in slots.items()
        }

    def load(self, tensors: dict[str, Tensor]) -> None:
        state: dict[int, dict[str, Tensor]] = {}
        for key, tensor in tensors.items():
            name, _, slot = key.rpartition("/")
            state.setdefault(self.names.index(name), {})[slot] = tensor.clone()
        self.adamw.load_state_dict(self.adamw.state_dict() | {"state": state})


def _decays(name: str, parameter: Tensor) -> bool:
    # The compartments' biases and norms are stacked into matrices, but are still biases and norms.
    return parameter.ndim >= 2 and "bias" not in name and "norm" not in name
