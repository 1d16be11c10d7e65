"""Intervals that cover both the luck of the seeds and the luck of the test rows.

The rows are dealt into blocks. A model's pseudo-value on a block is that of the jackknife, which
for a mean such as accuracy is just the block's score. Seeds and blocks are then the crossed random
effects of an analysis of variance, and each has the t quantile of its own degrees of
freedom (Banerjee, 1961). Satterthwaite's pooled ones give intervals too narrow with three seeds.
"""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
from scipy import stats

BLOCKS = 40
LEVEL = 0.95


class Score(NamedTuple):
    """Of one model."""

    value: float
    blocks: np.ndarray
    """The pseudo-values, whose mean is `value`."""


class Estimate(NamedTuple):
    mean: float
    low: float
    high: float


def deal(clusters: np.ndarray) -> list[np.ndarray]:
    """The places of each block's rows, which are the same for every model. Rows that agree in
    `clusters`, as a patient's do, share a block."""
    names, owners = np.unique(clusters, return_inverse=True)
    hands = np.array_split(
        np.random.default_rng(0).permutation(len(names)), min(BLOCKS, len(names))
    )
    return [np.flatnonzero(np.isin(owners, hand)) for hand in hands]


def jackknife(measure: Callable[[np.ndarray], float], blocks: list[np.ndarray]) -> Score:
    """`measure` scores the rows at some places."""
    everything = np.arange(sum(map(len, blocks)))
    without = np.array([measure(np.delete(everything, block)) for block in blocks])
    return centred(measure(everything), (1 - len(blocks)) * without)


def centred(value: float, blocks: np.ndarray) -> Score:
    return Score(value, blocks - blocks.mean() + value)


def estimate(seeds: Mapping[int, Score], control: Mapping[int, Score] = {}) -> Estimate:
    """The mean over `seeds`, less that of any `control`. Rows are always paired, and seeds are if
    both have the same ones. With one seed, the interval covers the rows alone."""
    tables = [
        sign * np.array([scores[seed].blocks for seed in sorted(scores)])
        for sign, scores in ((1, seeds), (-1, control))
        if scores
    ]
    tables = [np.sum(tables, 0)] if seeds.keys() == control.keys() else tables
    by_block = np.sum([table.mean(0) for table in tables], 0)
    of_rows, parts = by_block.var(ddof=1) / len(by_block), []
    for table in (table for table in tables if len(table) > 1):
        parts.append((table.mean(1).var(ddof=1) / len(table), len(table) - 1))
        residuals = table - table.mean(0) - table.mean(1, keepdims=True) + table.mean()
        freedom = (len(table) - 1) * (len(by_block) - 1)
        of_rows -= np.square(residuals).sum() / freedom / table.size  # which the seeds have counted
    parts.append((max(0, of_rows), len(by_block) - 1))
    mean = float(by_block.mean())
    reach = math.sqrt(sum(part * stats.t.ppf((1 + LEVEL) / 2, each) ** 2 for part, each in parts))
    return Estimate(mean, mean - reach, mean + reach)
