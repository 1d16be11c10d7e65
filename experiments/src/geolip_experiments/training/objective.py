"""What a training step minimises: the task's loss, and the weighted losses on the geometry."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from geolip_data import Batch, Dataset
from geolip_experiments.errors import UserError
from geolip_experiments.tasks import Task
from geolip_model import bridge_loss, contrastive_loss, cv_loss, spread_loss
from geolip_model.analysis import watch
from geolip_model.layers import RunningAlignment

GEOMETRIC = ("spread", "bridge", "contrastive", "cv")


def objective(
    task: Task, network: nn.Module, batch: Batch, gather: Callable[[Tensor], Tensor] = lambda t: t
) -> tuple[Tensor, dict[str, Tensor]]:
    """The total, and the means to log. Their `loss` is the task's alone, whatever the weights.

    Where ranks share a batch, `gather` gives all of their rows to the losses that compare rows.
    """
    config, model = task.config.loss, task.config.model
    has_geometry = model.architecture != "plain" or model.reads_out
    weights = {
        name: weight for name in GEOMETRIC if (weight := getattr(config, name) * has_geometry)
    }
    if not (weights or config.terms or config.task != 1):
        means = task.loss(network, batch)
        return means["loss"], means

    def whole(seen: Any) -> tuple[Tensor, Tensor | None]:
        padding = None if seen.padding is None else gather(seen.padding)
        return gather(seen.state["embedding"]), padding

    def cv(seen: Any) -> Tensor:
        embedding, padding = whole(seen)
        return cv_loss(embedding, config.cv_target, padding)

    other = gather(_other_view(task, network, batch)) if "contrastive" in weights else None
    outputs: list[Any] = []
    with (
        watch(network) as layers,
        network.register_forward_hook(lambda *call: outputs.append(call[2])),
    ):
        means = task.loss(network, batch)
    by_layer = {
        "spread": lambda seen: spread_loss(seen.layer.observer.anchors),
        "bridge": lambda seen: bridge_loss(seen.state, seen.padding),
        "cv": cv,
    }
    for name in weights:
        if name in by_layer:
            having = (
                s for s in layers if ("bridge" if name == "bridge" else "embedding") in s.state
            )
            means[f"{name}_loss"] = torch.stack([by_layer[name](seen) for seen in having]).mean()
    if other is not None:
        embedding, padding = whole(layers[-1])
        means["contrastive_loss"] = contrastive_loss(embedding, other, padding)
    extra = (weight * means[f"{name}_loss"] for name, weight in weights.items())
    total = sum(extra, config.task * means["loss"])
    for name, term in task.plugins.terms(outputs[-1] if outputs else None, batch, layers).items():
        total, means[f"{name}_loss"] = total + term, term
    return total, means


def balanced_weights(data: Dataset) -> Tensor:
    """Under these, each class of the training split weighs the same, and a row 1 on average."""
    if not (data.train and "classes" in data.info):
        raise UserError("train.class_weight is for classes, and this data has none.")
    sizes = data.train.labels().bincount(minlength=len(data.info["classes"]))
    return len(data.train) / (sizes.count_nonzero() * sizes.clamp(min=1))


def _other_view(task: Task, network: nn.Module, batch: Batch) -> Tensor:
    """The last embeddings under other augmentation and dropout. No alignment learns from them."""
    running = [part.eval() for part in network.modules() if isinstance(part, RunningAlignment)]
    with watch(network) as layers:
        task.loss(network, batch)
    for part in running:
        part.train()
    return layers[-1].state["embedding"]
