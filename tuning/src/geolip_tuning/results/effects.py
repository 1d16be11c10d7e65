"""An ablation's result: what each change did, against the default on the same seeds."""

import statistics
import warnings
from typing import Any

from geolip_tuning.results.leaderboard import SIGNIFICANCE, Leaderboard, TrialResult


def effects(leaderboard: Leaderboard) -> list[dict[str, Any]]:
    """The default, and then the changes from the most helpful down. Nothing until it has run."""
    if leaderboard.default is None or not leaderboard.by_seed(leaderboard.default):
        return []
    rows = [_effect(leaderboard, trial, leaderboard.default) for trial in leaderboard.configs]
    _mark_beyond_noise(rows)
    sign = -1 if leaderboard.maximize else 1
    return sorted(rows, key=lambda row: (bool(row["change"]), sign * row["mean"]))


def _effect(leaderboard: Leaderboard, trial: TrialResult, default: TrialResult) -> dict[str, Any]:
    ours, theirs = leaderboard.by_seed(trial), leaderboard.by_seed(default)
    pairs = [(ours[seed], theirs[seed]) for seed in ours if seed in theirs and not trial.default]
    gains = [(a.value or 0) - (b.value or 0) for a, b in pairs]
    spread = leaderboard.spread(trial)
    return {
        "change": {key: value for key, value in trial.settings.items() if key != "seed"},
        "seeds": len(ours),
        "mean": spread.mean if spread else trial.value,
        "std": spread and spread.std,
        "effect": statistics.fmean(gains) if gains else None,
        "effect_std": statistics.stdev(gains) if len(gains) > 1 else None,
        "p_value": _p_value(gains),
        "beyond_noise": False,
        # The median, since a worker's first trial also pays for warming up.
        "time_ratio": statistics.median(a.seconds / b.seconds for a, b in pairs) if pairs else None,
        "n_parameters": trial.parameters,
    }


def _p_value(gains: list[float]) -> float | None:
    """The paired t-test, two-sided. Runs on one seed share their luck, which then cancels."""
    from scipy.stats import ttest_1samp

    if len(gains) < 2:
        return None
    with warnings.catch_warnings(action="ignore"):  # that equal gains have no spread
        return float(ttest_1samp(gains, 0).pvalue) if any(gains) else 1.0


def _mark_beyond_noise(rows: list[dict[str, Any]]) -> None:
    """By Benjamini and Hochberg's correction, so that many idle changes mark none as a rule."""
    from scipy.stats import false_discovery_control

    tested = [row for row in rows if row["p_value"] is not None]
    corrected = false_discovery_control([row["p_value"] for row in tested]) if tested else []
    for row, chance in zip(tested, corrected, strict=True):
        row["beyond_noise"] = bool(chance < SIGNIFICANCE)
