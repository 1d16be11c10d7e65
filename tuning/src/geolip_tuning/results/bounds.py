"""Ranges whose best trials crowd one end, and the sweep that would look beyond it."""

import json
import shlex
from collections.abc import Iterator
from typing import Any

from geolip_experiments.config import Config, Range, override
from geolip_experiments.errors import UserError
from geolip_tuning.positions import position
from geolip_tuning.results.importance import FEWEST
from geolip_tuning.results.sweep_results import SweepResults
from geolip_tuning.space import distributions_of

EDGE = 0.2  # of a range
BEST = 3  # trials


def crowded_bounds(sweep: SweepResults, config: Config) -> str:
    """A sentence and a command, or nothing."""
    if not (wider := dict(_wider_ranges(sweep, config))):
        return ""
    ranges = (
        f"sweep.space.{key}={json.dumps(span)}".replace('"', "") for key, span in wider.items()
    )
    command = ["geolip", "sweep", sweep.run.info.run_id[:8], "--name", f"{sweep.name}-wider"]
    ends = (
        f"the {'high' if span['high'] != config.sweep.space[key].high else 'low'} end of {key}"
        for key, span in wider.items()
    )
    return (
        f"The best trials crowd {' and '.join(ends)}. To look beyond:\n"
        f"  {shlex.join([*command, '--from', sweep.name, *ranges])}"
    )


def _wider_ranges(sweep: SweepResults, config: Config) -> Iterator[tuple[str, dict[str, Any]]]:
    scored = [trial for trial in sweep.leaderboard.trials if trial.value is not None]
    if len(scored) < FEWEST - 2 or scored[0].value == scored[len(scored) // 2].value:
        return
    for key, distribution in distributions_of(config).items():
        span, best = config.sweep.space[key], scored[:BEST]
        if span.choices is not None or key == "seed" or any(key not in t.settings for t in best):
            continue
        places = [position(distribution, trial.settings[key]) for trial in best]
        end = "high" if min(places) >= 1 - EDGE else "low" if max(places) <= EDGE else None
        if end and (bound := _beyond(span, end)) != getattr(span, end):
            try:
                override(config, best[0].settings | {key: bound})
            except UserError:  # the setting itself ends there
                continue
            yield key, span.model_dump(exclude_defaults=True) | {end: bound}


def _beyond(span: Range, end: str) -> int | float:
    """Half the range's width past that end."""
    assert span.low is not None and span.high is not None
    bound, sign = (span.high, 1) if end == "high" else (span.low, -1)
    if span.log:
        further = bound * (span.high / span.low) ** (sign / 2)
    else:
        step = span.step or (span.high - span.low) / 2
        further = bound + sign * step * max(1, (span.high - span.low) // (2 * step))
    if isinstance(span.low, int) and isinstance(span.high, int) and span.high > 1:
        return max(min(1, span.low), round(further))
    return float(f"{further:.{12 if span.step else 2}g}")
