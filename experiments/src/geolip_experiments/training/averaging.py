"""A running average of a network's weights, which is scored and kept in their place."""

import copy

import torch
from torch import Tensor, nn


class Average:
    """A copy of a network, whose weights trail the live ones."""

    def __init__(self, network: nn.Module, decay: float) -> None:
        self.network, self.decay = copy.deepcopy(network), decay
        self._live, self._own = _weights(network), _weights(self.network)

    @torch.no_grad()
    def update(self, steps: int) -> None:
        """Take in step number `steps`, from 1. Until the window fills, the mean is a plain one."""
        torch._foreach_lerp_(self._own, self._live, max(1 - self.decay, 1 / steps))


def _weights(network: nn.Module) -> list[Tensor]:
    """Running statistics are averaged too, so that they match the weights."""
    return [tensor for tensor in network.state_dict().values() if tensor.is_floating_point()]
