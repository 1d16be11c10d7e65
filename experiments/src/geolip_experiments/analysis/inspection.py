"""What a trained model makes of its validation rows, as columns for a report."""

from typing import Any

import torch
from torch import Tensor

from geolip_data import Batch, Split
from geolip_experiments.trained import TrainedModel
from geolip_experiments.training.device import pick_device
from geolip_model.analysis import LayerCall, watch
from geolip_model.geometry import unit

MAX_POINTS = 1000
PICTURES = 8

Columns = dict[str, list[Any]]


@torch.no_grad()
def inspect_model(model: TrainedModel, val: Split) -> dict[str, Columns]:
    """Those of `confusion`, `anchor_use`, `constellation` and `patches` that suit the model."""
    size, tables = model.config.train.batch_size, {}
    val = val.to(pick_device())
    if classes := model.info.get("classes"):
        pairs = [(b["label"], model.network(b).argmax(-1)) for b in val.batches(size)]
        cells, counts = torch.cat([torch.stack(p, 1) for p in pairs]).unique(
            dim=0, return_counts=True
        )
        true, predicted = ([classes[i] for i in column] for column in cells.T.tolist())
        tables["confusion"] = {"true": true, "predicted": predicted, "count": counts.tolist()}
    if model.config.model.architecture == "plain":
        return tables

    sample, uses, points = Split(val.sample(MAX_POINTS)), [], []
    for batch in sample.batches(size):
        with watch(model.network) as layers:
            model.network(batch)
        uses.append(torch.stack([_use(seen) for seen in layers]))
        embedding, real = layers[-1].state["embedding"], _real(layers[-1])
        points.append(unit((embedding * real[..., None]).sum(1)))

    use = sum(uses[1:], uses[0])
    depth, anchor = torch.ones_like(use).nonzero().T.tolist()
    shares = (use / use.sum(-1, keepdim=True)).flatten().tolist()
    tables["anchor_use"] = {"layer": depth, "anchor": anchor, "share": shares}
    labels = [classes[i] for i in sample.tensors["label"].tolist()] if classes else None
    anchors = unit(layers[-1].layer.observer.anchors)
    tables["constellation"] = _constellation(torch.cat(points), anchors, labels)
    if model.config.task == "images" and model.config.model.architecture == "geometric":
        tables["patches"] = _patches(model, _one_of_each_class(sample))
    return tables


def _real(seen: LayerCall) -> Tensor:
    return torch.ones_like(seen.state["nearest"]) > 0 if seen.padding is None else ~seen.padding


def _use(seen: LayerCall) -> Tensor:
    return seen.state["nearest"][_real(seen)].bincount(minlength=len(seen.layer.observer.anchors))


def _constellation(points: Tensor, anchors: Tensor, labels: list[str] | None) -> Columns:
    """Examples and anchors, on the two principal axes of the examples."""
    both = torch.cat([points, anchors]).cpu().double() - points.mean(0).cpu()
    _, axes = torch.linalg.eigh(both[: len(points)].T @ both[: len(points)])
    y, x = (both @ axes[:, -2:]).T.tolist()
    return {
        "kind": ["example"] * len(points) + ["anchor"] * len(anchors),
        "label": (labels or ["example"] * len(points)) + [str(i) for i in range(len(anchors))],
        "x": x,
        "y": y,
    }


def _one_of_each_class(sample: Split) -> Batch:
    first = {label: row for row, label in enumerate(sample.tensors["label"].tolist())}
    rows = [first[label] for label in sorted(first)[:PICTURES]]
    return {key: tensor[rows] for key, tensor in sample.tensors.items()}


def _patches(model: TrainedModel, batch: Batch) -> Columns:
    """For each picture and layer, the grid of its patches' nearest anchors."""
    with watch(model.network) as layers:
        model.network(batch)
    rows = -(-batch["image"].shape[-2] // model.config.stem.patch)
    grids = torch.stack(
        [seen.state["nearest"][:, 1:] for seen in layers], 1
    )  # less the class token
    return {
        "label": [model.info["classes"][label] for label in batch["label"].tolist()],
        "pixels": batch["image"].permute(0, 2, 3, 1).tolist(),
        "nearest": grids.unflatten(-1, (rows, -1)).tolist(),
    }
