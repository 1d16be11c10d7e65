"""A `Target` for each kind of label: its loss, its scores, its calibration and its answers."""

import math
import warnings
from abc import ABC, abstractmethod
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from geolip_experiments.tasks._fitting import Calibration, half_width
from geolip_experiments.tasks._shared import accuracy_and_loss, as_floats, spearman

WORST = 10.0  # a row's log loss in fitting, so that a class which one fold lacks cannot decide it
DOMINANT, RARE = 0.6, 0.2  # of the rows, and of an even share of them
ENOUGH = 40  # held-out rows with a label, for it to get a threshold of its own

Means = dict[str, Tensor]  # over a batch
Weights = Tensor | None  # of the classes


class Target(ABC):
    """A calibration may `scale` the logits, add `offsets` to them for the decision alone, and give
    the `half_width` of a number's interval."""

    key: ClassVar[str]
    """Of the truth in a batch."""
    metrics: ClassVar[Mapping[str, bool]]

    def __init__(self, info: dict[str, Any]) -> None:
        self.info, self.names = info, info.get("classes") or info.get("labels") or []
        self.outputs = len(self.names) or 1

    @property
    def usual_metric(self) -> str:
        return next(iter(self.metrics))

    @abstractmethod
    def loss(self, outputs: Tensor, truth: Tensor, smoothing: float, weights: Weights) -> Means: ...

    @abstractmethod
    def error(self, outputs: Tensor, truth: Tensor) -> Tensor:
        """The mean loss of each of several models' outputs (..., rows, outputs)."""

    @abstractmethod
    def score(
        self, outputs: Tensor, truth: Tensor, offsets: Tensor | float = 0
    ) -> dict[str, float]:
        """In the order of `metrics`."""

    def interval(self, outputs: Tensor, truth: Tensor) -> dict[str, float]:
        return {}

    def scale(self, outputs: Tensor, truth: Tensor) -> Tensor:
        """Temperature scaling of each model. A weak pull to 1 keeps it finite with no errors."""

        def cost(logs: Tensor) -> Tensor:
            return self.error(outputs * logs.exp()[..., None, None], truth) + logs**2 / len(truth)

        least = cost(logs := outputs.new_zeros(outputs.shape[:-2]))
        for step in (sign * 1.5 / 2**halvings for halvings in range(7) for sign in (1, -1)):
            is_better = (tried := cost(logs + step)) < least
            logs, least = logs + step * is_better, tried.where(is_better, least)
        return logs.exp()

    def offsets(self, outputs: Tensor, truth: Tensor, metric: str) -> list[float]:
        """Those that are best for `metric`, if it is one that offsets can raise."""
        return []


class OneClass(Target):
    key = "label"
    metrics = MappingProxyType(
        dict.fromkeys(("accuracy", "macro_f1", "balanced_accuracy", "roc_auc"), True)
        | {"log_loss": False, "loss": False}
    )

    @property
    def usual_metric(self) -> str:
        """Accuracy hardly notices a rare class, and a constant answer may win it."""
        shares = [share for share in self.info.get("class_shares", ()) if share]
        is_uneven = shares and (max(shares) > DOMINANT or min(shares) < RARE / len(shares))
        return "macro_f1" if is_uneven else "accuracy"

    def loss(self, outputs: Tensor, truth: Tensor, smoothing: float, weights: Weights) -> Means:
        return accuracy_and_loss(outputs, truth, smoothing, weights)

    def error(self, outputs: Tensor, truth: Tensor) -> Tensor:
        own = outputs[..., torch.arange(len(truth)), truth]
        return (outputs.logsumexp(-1) - own).clamp(max=WORST).mean(-1)

    def score(
        self, outputs: Tensor, truth: Tensor, offsets: Tensor | float = 0
    ) -> dict[str, float]:
        loss = as_floats(accuracy_and_loss(outputs, truth))["loss"]
        decided = self._decided((outputs + offsets).argmax(-1), truth)
        return decided | {"roc_auc": _roc_auc(outputs, truth), "log_loss": loss, "loss": loss}

    def offsets(self, outputs: Tensor, truth: Tensor, metric: str) -> list[float]:
        """They take back some share of the head start that common classes have."""
        if metric not in ("macro_f1", "balanced_accuracy"):
            return []
        rarity = -(truth.bincount(minlength=self.outputs) + 1.0).log()
        choices = [share * (rarity - rarity.mean()) for share in (0, 0.25, 0.5, 0.75, 1)]
        best = max(choices, key=lambda by: self._decided((outputs + by).argmax(-1), truth)[metric])
        return best.tolist() if best.any() else []

    def _decided(self, given: Tensor, truth: Tensor) -> dict[str, float]:
        from sklearn.metrics import precision_recall_fscore_support

        with warnings.catch_warnings(action="ignore"):  # that there are few rows for each class
            _, recall, f1, rows = precision_recall_fscore_support(truth, given)
        return {
            "accuracy": (given == truth).double().mean().item(),
            "macro_f1": float(f1.mean()),
            "balanced_accuracy": float(recall[rows > 0].mean()),
        }


class SeveralLabels(Target):
    """A label applies if its probability is over the `threshold`."""

    key = "labels"
    metrics = MappingProxyType({"micro_f1": True, "macro_f1": True, "map": True, "loss": False})

    def loss(self, outputs: Tensor, truth: Tensor, smoothing: float, weights: Weights) -> Means:
        wanted = truth.to(outputs.dtype) * (1 - smoothing) + smoothing / 2
        return {"loss": F.binary_cross_entropy_with_logits(outputs, wanted)}

    def error(self, outputs: Tensor, truth: Tensor) -> Tensor:
        return F.softplus(outputs.where(~truth.bool(), -outputs)).clamp(max=WORST).mean((-2, -1))

    def score(
        self, outputs: Tensor, truth: Tensor, offsets: Tensor | float = 0
    ) -> dict[str, float]:
        """The macro-F1 is over the labels that are true or predicted somewhere, and the mean
        average precision over those that are true."""
        from sklearn.metrics import average_precision_score, f1_score

        given = self._given(outputs + offsets).numpy()
        true, ranked = truth.numpy(), outputs.nan_to_num().numpy()
        columns = zip(true.T, ranked.T, strict=True)
        precisions = [average_precision_score(y, scores) for y, scores in columns if y.any()]
        each = f1_score(true, given, average=None, zero_division=np.nan)
        return {
            "micro_f1": float(f1_score(true, given, average="micro", zero_division=1)),
            "macro_f1": float(np.nanmean(each)) if true.any() or given.any() else 1.0,
            "map": float(np.mean(precisions or [0])),
            "loss": self.loss(outputs, truth, 0, None)["loss"].item(),
        }

    def offsets(self, outputs: Tensor, truth: Tensor, metric: str) -> list[float]:
        """One for all labels, which is all that micro-F1 needs. For macro-F1, a label with enough
        rows gets its own."""
        if metric not in ("micro_f1", "macro_f1"):
            return []
        grid = torch.tensor(sorted(torch.arange(-12, 13).div(4).tolist(), key=abs))
        given, true = torch.stack([self._given(outputs + by) for by in grid]), truth.sum(0)
        hits, totals = 2 * (given & truth.bool()).sum(1), given.sum(1) + true
        if metric == "micro_f1":
            return [grid[(hits.sum(1) / totals.sum(1).clamp(min=1)).argmax()].item()] * self.outputs
        common = grid[(hits / totals).nanmean(1).nan_to_num().argmax()]
        return grid[(hits / totals.clamp(min=1)).argmax(0)].where(true >= ENOUGH, common).tolist()

    def _given(self, outputs: Tensor) -> Tensor:
        return outputs.sigmoid() > self.info.get("threshold", 0.5)


class Number(Target):
    """A model's one output is a standard score."""

    key = "target"
    metrics = MappingProxyType({"spearman": True, "rmse": False, "r2": True, "loss": False})

    def loss(self, outputs: Tensor, truth: Tensor, smoothing: float, weights: Weights) -> Means:
        return {"loss": F.mse_loss(outputs[:, 0], self.standard(truth))}

    def error(self, outputs: Tensor, truth: Tensor) -> Tensor:
        return (outputs[..., 0] - self.standard(truth)).square().mean(-1)

    def score(
        self, outputs: Tensor, truth: Tensor, offsets: Tensor | float = 0
    ) -> dict[str, float]:
        loss = self.error(outputs, truth.double())
        return {
            "spearman": spearman(outputs[:, 0], truth),
            "rmse": math.sqrt(loss) * self.info["target_std"],
            "r2": 1 - (loss / self.standard(truth.double()).var(correction=0)).item(),
            "loss": loss.item(),
        }

    def interval(self, outputs: Tensor, truth: Tensor) -> dict[str, float]:
        return {"half_width": half_width(outputs[:, 0] - self.standard(truth))}

    def scale(self, outputs: Tensor, truth: Tensor) -> Tensor:
        return outputs.new_ones(outputs.shape[:-2])

    def standard(self, values: Tensor) -> Tensor:
        return (values - self.info["target_mean"]) / self.info["target_std"]


def target_of(info: dict[str, Any]) -> Target:
    return (OneClass if "classes" in info else SeveralLabels if "labels" in info else Number)(info)


def offsets_in(calibration: Calibration) -> Tensor:
    return torch.tensor(calibration.get("offsets") or 0.0)


def _roc_auc(logits: Tensor, truth: Tensor) -> float:
    """Each class against the rest, averaged over those with rows. One class alone gives 0.5."""
    from scipy.stats import rankdata

    classes, counts = truth.unique(return_counts=True)
    if len(classes) < 2:
        return 0.5
    ranks = torch.tensor(rankdata(logits.log_softmax(-1)[:, classes], axis=0))
    sums = (ranks * (truth[:, None] == classes)).sum(0)
    return ((sums / counts - (counts + 1) / 2) / (len(truth) - counts)).mean().item()
