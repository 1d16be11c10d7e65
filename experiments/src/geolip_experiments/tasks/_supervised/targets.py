"""A `Target` for each kind of label: its loss, its scores and its answers."""

import math
import warnings
from abc import ABC, abstractmethod
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, ClassVar

import numpy as np
import torch.nn.functional as F
from torch import Tensor, nn

from geolip_experiments.tasks._interface import Task
from geolip_experiments.tasks._shared import accuracy_and_loss, as_floats, spearman

ABSENT = -30.0  # the logit of a class that has no training rows

Means = dict[str, Tensor]  # over a batch
Weights = Tensor | None  # of the classes
Layer = tuple[np.ndarray, np.ndarray]  # a weight and a bias for each output


class Target(ABC):
    key: ClassVar[str]
    """Of the truth in a batch."""
    metrics: ClassVar[Mapping[str, bool]]

    def __init__(self, info: dict[str, Any]) -> None:
        self.info, self.names = info, info.get("classes") or info.get("labels") or []
        self.outputs = len(self.names) or 1

    @abstractmethod
    def loss(self, outputs: Tensor, truth: Tensor, smoothing: float, weights: Weights) -> Means: ...

    @abstractmethod
    def score(self, outputs: Tensor, truth: Tensor) -> dict[str, float]:
        """In the order of `metrics`."""

    @abstractmethod
    def answers(self, outputs: Tensor, task: Task, novelty: Tensor) -> list[dict[str, Any]]: ...

    @abstractmethod
    def fit_linear(self, features: Any, truth: Tensor, strength: float) -> Layer:
        """The greater `strength`, the weaker the penalty."""

    @abstractmethod
    def boost(self, features: Any, truth: Tensor, **options: Any) -> Any:
        """A function from features to outputs, by gradient boosting."""

    def head(self, width: int) -> nn.Linear:
        return nn.Linear(width, self.outputs)


class OneClass(Target):
    key = "label"
    metrics = MappingProxyType({"accuracy": True, "macro_f1": True, "loss": False})

    def loss(self, outputs: Tensor, truth: Tensor, smoothing: float, weights: Weights) -> Means:
        return accuracy_and_loss(outputs, truth, smoothing, weights)

    def score(self, outputs: Tensor, truth: Tensor) -> dict[str, float]:
        from sklearn.metrics import f1_score

        scores = as_floats(accuracy_and_loss(outputs, truth))
        with warnings.catch_warnings(action="ignore"):  # that there are few rows for each class
            f1 = float(f1_score(truth, outputs.argmax(-1), average="macro"))
        return {"accuracy": scores["accuracy"], "macro_f1": f1, "loss": scores["loss"]}

    def answers(self, outputs: Tensor, task: Task, novelty: Tensor) -> list[dict[str, Any]]:
        return task.as_labels(outputs, novelty)

    def fit_linear(self, features: Any, truth: Tensor, strength: float) -> Layer:
        from sklearn.linear_model import LogisticRegression

        weight, bias = np.zeros((self.outputs, features.shape[1])), np.full(self.outputs, ABSENT)
        bias[seen := np.unique(truth)] = 0
        if len(seen) > 1:
            model = LogisticRegression(C=strength, max_iter=300).fit(features, truth.numpy())
            halves = np.array([-0.5, 0.5] if len(seen) == 2 else [1])  # it has one row for two
            weight[seen], bias[seen] = halves[:, None] * model.coef_, halves * model.intercept_
        return weight, bias

    def boost(self, features: Any, truth: Tensor, **options: Any) -> Any:
        from sklearn.ensemble import HistGradientBoostingClassifier

        model = HistGradientBoostingClassifier(**options).fit(features, truth.numpy())

        def outputs(rows: Any) -> np.ndarray:
            logits = np.full((len(rows), self.outputs), ABSENT)
            logits[:, model.classes_] = np.log(model.predict_proba(rows)).clip(ABSENT)
            return logits

        return outputs


class SeveralLabels(Target):
    """A label applies if its probability is over the `threshold`."""

    key = "labels"
    metrics = MappingProxyType({"micro_f1": True, "macro_f1": True, "map": True, "loss": False})

    @property
    def threshold(self) -> float:
        return self.info.get("threshold", 0.5)

    def loss(self, outputs: Tensor, truth: Tensor, smoothing: float, weights: Weights) -> Means:
        wanted = truth.to(outputs.dtype) * (1 - smoothing) + smoothing / 2
        return {"loss": F.binary_cross_entropy_with_logits(outputs, wanted)}

    def score(self, outputs: Tensor, truth: Tensor) -> dict[str, float]:
        """The macro-F1 is over the labels that are true or predicted somewhere, and the mean
        average precision over those that are true."""
        from sklearn.metrics import average_precision_score, f1_score

        given = (outputs.sigmoid() > self.threshold).numpy()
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

    def answers(self, outputs: Tensor, task: Task, novelty: Tensor) -> list[dict[str, Any]]:
        rows = (dict(zip(self.names, row, strict=True)) for row in outputs.sigmoid().tolist())
        return [
            {"labels": [k for k in row if row[k] > self.threshold], "probabilities": row}
            for row in rows
        ]

    def fit_linear(self, features: Any, truth: Tensor, strength: float) -> Layer:
        fits = [_EITHER.fit_linear(features, column.long(), strength) for column in truth.T]
        return np.stack([w[1] - w[0] for w, _ in fits]), np.array([b[1] - b[0] for _, b in fits])

    def boost(self, features: Any, truth: Tensor, **options: Any) -> Any:
        fits = [_EITHER.boost(features, column.long(), **options) for column in truth.T]
        return lambda rows: np.stack([fit(rows) @ [-1, 1] for fit in fits], 1)


class Number(Target):
    """The network's one output is a standard score."""

    key = "target"
    metrics = MappingProxyType({"spearman": True, "rmse": False, "r2": True, "loss": False})

    def loss(self, outputs: Tensor, truth: Tensor, smoothing: float, weights: Weights) -> Means:
        return {"loss": F.mse_loss(outputs[:, 0], self._standard(truth))}

    def score(self, outputs: Tensor, truth: Tensor) -> dict[str, float]:
        loss = self.loss(outputs, truth.double(), 0, None)["loss"]
        return {
            "spearman": spearman(outputs[:, 0], truth),
            "rmse": math.sqrt(loss) * self.info["target_std"],
            "r2": 1 - (loss / self._standard(truth.double()).var(correction=0)).item(),
            "loss": loss.item(),
        }

    def answers(self, outputs: Tensor, task: Task, novelty: Tensor) -> list[dict[str, Any]]:
        mean, std = self.info["target_mean"], self.info["target_std"]
        return [{"value": mean + std * value} for value in outputs[:, 0].tolist()]

    def fit_linear(self, features: Any, truth: Tensor, strength: float) -> Layer:
        from sklearn.linear_model import Ridge

        model = Ridge(alpha=30 / strength).fit(features, self._standard(truth).numpy())
        return model.coef_[None], np.array([model.intercept_])

    def boost(self, features: Any, truth: Tensor, **options: Any) -> Any:
        from sklearn.ensemble import HistGradientBoostingRegressor

        model = HistGradientBoostingRegressor(**options)
        model.fit(features, self._standard(truth).numpy())
        return lambda rows: model.predict(rows)[:, None]

    def _standard(self, values: Tensor) -> Tensor:
        return (values - self.info["target_mean"]) / self.info["target_std"]


_EITHER = OneClass({"classes": ["no", "yes"]})


def target_of(info: dict[str, Any]) -> Target:
    return (OneClass if "classes" in info else SeveralLabels if "labels" in info else Number)(info)
