"""An ablation's result: what each change did, against the default on the same seeds."""

import statistics
from typing import Any

from geolip_tuning.standings import Result, Standings


def effects(standings: Standings) -> list[dict[str, Any]]:
    """The default, and then the changes from the most helpful down. Nothing until it has run."""
    if standings.default is None or not standings.by_seed(standings.default):
        return []
    rows = [_effect(standings, trial, standings.default) for trial in standings.configs]
    sign = -1 if standings.maximize else 1
    return sorted(rows, key=lambda row: (bool(row["change"]), sign * row["mean"]))


def _effect(standings: Standings, trial: Result, default: Result) -> dict[str, Any]:
    ours, theirs = standings.by_seed(trial), standings.by_seed(default)
    pairs = [(ours[seed], theirs[seed]) for seed in ours if seed in theirs and not trial.default]
    gains = [(a.value or 0) - (b.value or 0) for a, b in pairs]
    spread, base = standings.spread(trial), standings.spread(default)
    return {
        "change": {key: value for key, value in trial.settings.items() if key != "seed"},
        "seeds": len(ours),
        "mean": spread.mean if spread else trial.value,
        "std": spread and spread.std,
        "effect": statistics.fmean(gains) if gains else None,
        "effect_std": statistics.stdev(gains) if len(gains) > 1 else None,
        "beyond_noise": bool(spread and base and spread.differs_from(base)),
        # The median, since a worker's first trial also pays for warming up.
        "time_ratio": statistics.median(a.seconds / b.seconds for a, b in pairs) if pairs else None,
        "n_parameters": trial.parameters,
    }
