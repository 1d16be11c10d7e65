"""scikit-learn's models, tuned on validation data and scored as our networks are."""

import math
import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from geolip_data import Batch, Dataset
from geolip_experiments.tasks._supervised import scores_of, standardised

ABSENT = -30.0  # the logit of a class that has no training rows

Rows = Mapping[str, tuple[Any, Tensor]]  # each split's features, and its labels or targets


@dataclass(frozen=True)
class Fitted:
    """The best of some estimators, and its `val/…` and `test/…` scores."""

    estimator: Any
    metrics: dict[str, float]

    @classmethod
    def best(cls, info: dict[str, Any], rows: Rows, candidates: Iterable[Any]) -> Self:
        """Without a validation split, the first candidate."""
        features, truth = rows["train"]
        wanted = truth if "classes" in info else standardised(info, truth)

        def scores(estimator: Any, split: str) -> dict[str, float]:
            return scores_of(info, _outputs(info, estimator, rows[split][0]), rows[split][1])

        def merit(estimator: Any) -> tuple[float, float]:
            val = scores(estimator, "val")
            return np.nan_to_num(next(iter(val.values())), nan=-math.inf), -val["loss"]

        with warnings.catch_warnings(action="ignore"):  # that a fit has not quite converged
            fits = (each.fit(features, wanted.numpy()) for each in candidates)
            best = max(fits, key=merit) if "val" in rows else next(fits)
        held_out = (split for split in ("val", "test") if split in rows)
        return cls(best, {f"{s}/{k}": v for s in held_out for k, v in scores(best, s).items()})

    def as_layer(self, info: dict[str, Any]) -> dict[str, Tensor]:
        """The `weight` and `bias` of a linear estimator."""
        parts = np.atleast_2d(self.estimator.coef_), np.atleast_1d(self.estimator.intercept_)
        weight, bias = (torch.tensor(part, dtype=torch.float32) for part in parts)
        if "classes" not in info:
            return {"weight": weight, "bias": bias}
        if len(seen := torch.tensor(self.estimator.classes_)) == 2:  # it has one row, not two
            weight, bias = torch.cat([-weight, weight]) / 2, torch.cat([-bias, bias]) / 2
        count = len(info["classes"])
        return {
            "weight": torch.zeros(count, weight.shape[1]).index_copy(0, seen, weight),
            "bias": torch.full((count,), ABSENT).index_copy(0, seen, bias),
        }


class FixedLinear(nn.Module):
    """A linear baseline within a network. Training leaves it as `Dataset.start` sets it."""

    weight: Tensor
    bias: Tensor

    def __init__(self, features: int, info: dict[str, Any]) -> None:
        super().__init__()
        outputs = len(info.get("classes", ())) or 1
        self.register_buffer("weight", torch.zeros(outputs, features))
        self.register_buffer("bias", torch.zeros(outputs))

    def forward(self, features: Tensor) -> Tensor:
        with torch.autocast(features.device.type, enabled=False):
            return features.float() @ self.weight.T + self.bias


def rows_of(data: Dataset, features: Callable[[Batch], Tensor], most: int | None = None) -> Rows:
    """With `most`, only that many training rows, drawn at random."""
    rows, key = {}, "label" if "classes" in data.info else "target"
    for name in ("train", "val", "test"):
        if split := getattr(data, name):
            some = name == "train" and most and len(split) > most
            batches = split.batches(250, torch.Generator().manual_seed(0) if some else None)
            chosen = zip(range((most or 0) // 250 if some else len(split)), batches, strict=False)
            inputs, truth = zip(
                *((features(batch), batch[key]) for _, batch in chosen), strict=True
            )
            rows[name] = torch.cat(inputs).numpy(), torch.cat(truth)
    return rows


def linear_models(info: dict[str, Any], strengths: Iterable[float]) -> list[Any]:
    """Logistic or ridge regressions. The greater a strength, the weaker its penalty."""
    from sklearn.linear_model import LogisticRegression, Ridge

    if "classes" in info:
        return [LogisticRegression(C=strength, max_iter=300) for strength in strengths]
    return [Ridge(alpha=30 / strength) for strength in strengths]


def scaled_linear_models(info: dict[str, Any]) -> list[Any]:
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    return [make_pipeline(StandardScaler(), each) for each in linear_models(info, (0.1, 0.01, 1))]


def boosted_trees(info: dict[str, Any], **options: Any) -> list[Any]:
    from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

    kind = HistGradientBoostingClassifier if "classes" in info else HistGradientBoostingRegressor
    rounds = max(20, min(300, 1000 // len(info.get("classes", "ab"))))  # each class gets a tree
    return [
        kind(learning_rate=rate, max_iter=rounds, max_leaf_nodes=leaves, random_state=0, **options)
        for rate, leaves in ((0.1, 31), (0.03, 31), (0.1, 4), (0.03, 4))
    ]


def _outputs(info: dict[str, Any], estimator: Any, features: Any) -> Tensor:
    if "classes" not in info:
        return torch.tensor(estimator.predict(features), dtype=torch.float64)[:, None]
    logits = torch.full((features.shape[0], len(info["classes"])), ABSENT, dtype=torch.float64)
    chances = torch.tensor(estimator.predict_proba(features), dtype=torch.float64)
    return logits.index_copy(1, torch.tensor(estimator.classes_), chances.log().clamp(min=ABSENT))
