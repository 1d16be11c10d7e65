"""A setting's place in its range, from 0 to 1, and back."""

import math
from typing import Any

from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution

from geolip_experiments.config import Scalar


def position(span: BaseDistribution, value: Any) -> float:
    """A number outside the range lies beyond 0 or 1. Any other stranger is given the middle."""
    if isinstance(span, CategoricalDistribution):
        choices = span.choices
        return (choices.index(value) + 0.5) / len(choices) if value in choices else 0.5
    ranged: Any = span
    if span.single() or value is None or (ranged.log and value <= 0):
        return 0.5
    low, high = _ends(ranged)
    return ((math.log(value) if ranged.log else value) - low) / (high - low)


def value_at(span: BaseDistribution, place: float) -> Scalar:
    """The nearest value that the range holds."""
    if isinstance(span, CategoricalDistribution):
        return span.choices[min(int(place * len(span.choices)), len(span.choices) - 1)]
    ranged: Any = span
    low, high = _ends(ranged)
    value = low + float(place) * (high - low)
    value = float(f"{math.exp(value) if ranged.log else value:.12g}")
    if ranged.step:
        value = ranged.low + round((value - ranged.low) / ranged.step) * ranged.step
    value = min(max(value, ranged.low), ranged.high)
    return int(value) if isinstance(span, IntDistribution) else float(value)


def _ends(span: Any) -> tuple[float, float]:
    """Half a step beyond the bounds, which are then as likely as the values between."""
    low, high = span.low - (span.step or 0) / 2, span.high + (span.step or 0) / 2
    return (math.log(low), math.log(high)) if span.log else (low, high)
