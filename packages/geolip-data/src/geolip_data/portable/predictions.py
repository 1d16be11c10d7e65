"""From a model's outputs to its predictions."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

Answer = dict[str, Any]


def answers(
    outputs: np.ndarray,
    novelty: np.ndarray | None,
    info: Mapping[str, Any],
    top_k: int | None = None,
) -> list[Answer]:
    """A class, several labels or a number for each row of calibrated `outputs`."""
    calibration = info.get("calibration", {})
    offsets = np.array(calibration.get("offsets") or 0, np.float32)
    if "classes" in info:
        return as_labels(outputs, info["classes"], novelty, offsets, top_k)
    if "labels" not in info:
        mean, std = info["target_mean"], info["target_std"]
        return [with_interval(mean + std * v, std, calibration) for v in outputs[:, 0].tolist()]
    given, names = _sigmoid(outputs + offsets) > info.get("threshold", 0.5), info["labels"]
    return [
        {
            "labels": [name for name, applies in zip(names, row, strict=True) if applies],
            "probabilities": dict(zip(names, chances, strict=True)),
        }
        for row, chances in zip(given.tolist(), _sigmoid(outputs).tolist(), strict=True)
    ]


def as_labels(
    logits: np.ndarray,
    classes: Sequence[str],
    novelty: np.ndarray | None,
    offsets: np.ndarray,
    top_k: int | None,
) -> list[Answer]:
    """`offsets` move the order of the classes, and no probability."""
    chances = np.exp(logits - logits.max(1, keepdims=True))
    chances /= chances.sum(1, keepdims=True)
    novelty = 1 - chances.max(1) if novelty is None else novelty
    order = (-(logits + offsets)).argsort(1, kind="stable")[:, : top_k or 1]
    ranked = chances[np.arange(len(order))[:, None], order]
    predictions = []
    for unlike, *row in zip(novelty.tolist(), order.tolist(), ranked.tolist(), strict=True):
        top = [{"label": classes[n], "probability": p} for n, p in zip(*row, strict=True)]
        predictions.append(top[0] | {"novelty": unlike} | ({"top": top} if top_k else {}))
    return predictions


def with_interval(value: float, unit: float, calibration: Mapping[str, Any]) -> Answer:
    """A predicted number. The calibration's half width is in multiples of `unit`."""
    if "half_width" not in calibration:
        return {"value": value}
    reach = unit * calibration["half_width"]
    return {"value": value, "interval": [value - reach, value + reach]}


def answered(
    predict: Callable[[list[Any]], list[Answer]], inputs: Sequence[Any], fault: type[Exception]
) -> list[Answer]:
    """An answer for each input, or its `error`. An input may be the exception that reading it gave.
    Others that `predict` refuses with a `fault` are found by halving."""

    def halving(some: list[Any]) -> list[Answer]:
        try:
            return predict(some) if some else []
        except fault as error:
            if len(some) == 1:
                return [{"error": str(error).replace("nput 0", "nput")}]
        return halving(some[: len(some) // 2]) + halving(some[len(some) // 2 :])

    found = iter(halving([raw for raw in inputs if not isinstance(raw, Exception)]))
    return [{"error": str(raw)} if isinstance(raw, Exception) else next(found) for raw in inputs]


def _sigmoid(logits: np.ndarray) -> np.ndarray:
    return np.exp(-np.logaddexp(0, -logits))
