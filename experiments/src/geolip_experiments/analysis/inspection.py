"""What a trained model makes of its validation rows, as columns for a report."""

from typing import Any

import torch
from torch import Tensor

from geolip_data import Split
from geolip_experiments.predictor import Predictor
from geolip_experiments.tasks import Chart
from geolip_model.analysis import LayerCall, geometric_layers, nearest_anchors, watch
from geolip_model.geometry import unit

MAX_POINTS = 1000

Columns = dict[str, list[Any]]


@torch.no_grad()
def inspect_model(model: Predictor, val: Split) -> dict[str, Columns]:
    """Those of `anchor_use` and `constellation` that suit the model."""
    if not (model.is_network and geometric_layers(model.network)):
        return {}

    sample, uses, points = Split(val.sample(MAX_POINTS)).to(model.device), [], []
    for batch in sample.batches(model.config.train.batch_size):
        with watch(model.network) as layers:
            model.network(batch)
        layers = [seen for seen in layers if seen.state]
        uses.append(torch.stack([_use(seen) for seen in layers]))
        embedding, real = layers[-1].state["embedding"], _real(layers[-1])
        points.append(unit((embedding * real[..., None]).sum(1)))

    use = sum(uses[1:], uses[0])
    rank, anchor = torch.ones_like(use).nonzero().T.tolist()
    depth = [layers[each].depth for each in rank]
    shares = (use / use.sum(-1, keepdim=True)).flatten().tolist()
    tables = {"anchor_use": {"layer": depth, "anchor": anchor, "share": shares}}
    if model.config.model.reads_out:  # whose anchors meet single tokens, and not a row's mean
        return tables
    classes = model.info.get("classes")
    labels = [classes[i] for i in sample.tensors["label"].tolist()] if classes else None
    anchors = unit(layers[-1].layer.observer.anchors)
    tables["constellation"] = _constellation(torch.cat(points), anchors, labels)
    return tables


@torch.no_grad()
def task_charts(model: Predictor, val: Split) -> list[Chart]:
    sample = Split(val.sample(MAX_POINTS)).to(model.device)
    return list(model.task.report_charts(model.network, sample))


def _real(seen: LayerCall) -> Tensor:
    return (
        torch.ones_like(seen.state["embedding"][..., 0]) > 0
        if seen.padding is None
        else ~seen.padding
    )


def _use(seen: LayerCall) -> Tensor:
    anchors = seen.layer.observer.anchors
    return (
        nearest_anchors(seen.state, anchors)[_real(seen)].flatten().bincount(minlength=len(anchors))
    )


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
