"""Ranks and Spearman's correlation, with ties given their average rank."""

from torch import Tensor


def standard_ranks(values: Tensor) -> Tensor:
    """Ranks with mean 0 and variance 1, in float64; NaN if all values are equal."""
    _, group, counts = values.unique(return_inverse=True, return_counts=True)
    ranks = (counts.cumsum(0) - (counts.double() - 1) / 2)[group]
    return (ranks - ranks.mean()) / ranks.std(correction=0)


def spearman(a: Tensor, b: Tensor) -> float:
    """NaN where it is undefined: when either side is constant, or is not finite."""
    if not (a.isfinite().all() and b.isfinite().all()):
        return float("nan")
    return (standard_ranks(a) * standard_ranks(b)).mean().item()
