"""Tasks that give each input a class or a number."""

import math
from collections.abc import Iterable
from types import MappingProxyType
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from geolip_data import Batch, DataError, Split
from geolip_data.core import spearman
from geolip_experiments.config import Config
from geolip_experiments.tasks import Chart, Task
from geolip_experiments.tasks._shared import accuracy_and_loss, as_floats, outputs_and


class Supervised(Task):
    """Its network gives logits (B, classes), or standardised values (B, 1)."""

    metrics = MappingProxyType({"accuracy": True, "macro_f1": True, "loss": False})

    def __init__(self, config: Config, info: dict[str, Any]) -> None:
        self.classes: list[str] | None = info.get("classes")
        self.truth = "label" if self.classes else "target"
        if not self.classes:
            self.metrics = MappingProxyType(
                {"spearman": True, "rmse": False, "r2": True, "loss": False}
            )
        super().__init__(config, info)

    def loss(self, network: nn.Module, batch: Batch) -> dict[str, Tensor]:
        outputs, truth = network(batch).float(), batch[self.truth]
        if not self.classes:
            return {"loss": F.mse_loss(outputs[:, 0], standardised(self.info, truth))}
        weights = self.class_weights if network.training else None
        return accuracy_and_loss(outputs, truth, self.smoothing(network), weights)

    def score(self, network: nn.Module, batches: Iterable[Batch]) -> dict[str, float]:
        scores = scores_of(self.info, *outputs_and(self.truth, network, batches))
        return {name: scores[name] for name in self.metrics if name in scores}

    def answers(self, outputs: Tensor, novelty: Tensor | None = None) -> list[dict[str, Any]]:
        if overflowed := (~outputs.isfinite()).any(1).nonzero().flatten().tolist():
            raise DataError(f"input {overflowed[0]} is too far from the training data's scale.")
        if self.classes:
            return self.as_labels(outputs, novelty)
        return [{"value": value} for value in self._values(outputs)]

    @torch.no_grad()
    def report_charts(self, network: nn.Module, sample: Split) -> Iterable[Chart]:
        if self.classes:
            return
        outputs, truth = outputs_and("target", network, sample.batches(64))
        table = {"true": truth.tolist(), "predicted": self._values(outputs)}
        ends = [min(table["true"]), max(table["true"])]
        points = {"x": table["true"], "y": table["predicted"], "mode": "markers", "opacity": 0.5}
        diagonal = {"x": ends, "y": ends, "mode": "lines", "line": {"color": "grey", "dash": "dot"}}
        axes = {"xaxis": {"title": {"text": "true"}}, "yaxis": {"title": {"text": "predicted"}}}
        yield Chart(
            "Predicted against true",
            "Each point is a validation row. A perfect model puts them all on the dotted line.",
            {"data": [points, diagonal], "layout": axes | {"showlegend": False}},
            {"predictions": table},
        )

    def _values(self, outputs: Tensor) -> list[float]:
        mean, std = self.info["target_mean"], self.info["target_std"]
        return [mean + std * value for value in outputs[:, 0].tolist()]


def scores_of(info: dict[str, Any], outputs: Tensor, truth: Tensor) -> dict[str, float]:
    """The default score comes first."""
    if "classes" in info:
        scores = as_floats(accuracy_and_loss(outputs, truth))
        return scores | {"macro_f1": macro_f1(outputs.argmax(-1), truth)}
    standard = standardised(info, truth.double())
    loss = F.mse_loss(outputs[:, 0], standard)
    return {
        "spearman": spearman(outputs[:, 0], truth),
        "rmse": math.sqrt(loss) * info["target_std"],
        "r2": 1 - (loss / standard.var(correction=0)).item(),
        "loss": loss.item(),
    }


def standardised(info: dict[str, Any], targets: Tensor) -> Tensor:
    return (targets - info["target_mean"]) / info["target_std"]


def linear_head(config: Config, info: dict[str, Any]) -> nn.Linear:
    return nn.Linear(config.model.d_model, len(info.get("classes", ())) or 1)


def macro_f1(predicted: Tensor, labels: Tensor) -> float:
    """The mean of 2·hits / (predicted + actual), over the classes that are either."""
    both = torch.cat([predicted, labels]).bincount().double()
    hits = labels[predicted == labels].bincount(minlength=len(both))
    return (2 * hits / both).nanmean().item()
