"""Trying a user's classes on a few rows, so that a mistake is refused before any training."""

import copy
from typing import Any

import torch
from torch import nn
from torch.utils._pytree import tree_map_only

from geolip_data import Dataset
from geolip_experiments.errors import UserError
from geolip_experiments.tasks import Task, network_of, score_of
from geolip_experiments.tasks._plugins import blaming
from geolip_experiments.training.objective import objective
from geolip_experiments.training.probing import Prober
from geolip_model.layers import RunningAlignment

ROWS = 3


def preflight(task: Task, data: Dataset) -> None:
    if not (task.plugins.classes and task.config.is_network and data.train):
        return
    few = data.train.take(torch.arange(min(ROWS, len(data.train))))
    everyone = " or ".join(map(task.plugins.named, task.plugins.classes))
    with torch.random.fork_rng([]), blaming(f"With {everyone}, the model"):
        network = network_of(task, _compared)
        objective(task, network, few.sample(ROWS))[0].backward()
        Prober(task, network, few, few).measure()
        if task.plugins.goals:
            with torch.no_grad():
                score_of(
                    task, network.eval(), (data.val or few).batches(task.config.train.batch_size)
                )


def _compared(setting: str, part: nn.Module, built_in: nn.Module) -> nn.Module:
    """The part, which now checks that it gives what the built-in one does, in shape."""
    own, original = part.forward, copy.deepcopy(built_in)

    def forward(*given: Any, **named: Any) -> Any:
        with blaming(f"{setting}, called with {_shapes(given)},"):
            found = own(*given, **named)
        is_aligning = isinstance(original, RunningAlignment)  # whose replacement gets one stream
        wanted = _shapes(given[0] if is_aligning else original(*given, **named))
        if isinstance(wanted, dict) and isinstance(found, dict):  # it may say more than is needed
            is_alike = wanted.items() <= _shapes(found).items()
        else:
            is_alike = wanted == _shapes(found)
        if not is_alike:
            raise UserError(f"{setting} gives {_shapes(found)}, where {wanted} is needed.")
        return found

    part.forward = forward
    return part


def _shapes(values: Any) -> Any:
    return tree_map_only(torch.Tensor, lambda tensor: list(tensor.shape), values)
