"""Runs side by side, where a sweep stands for its winner."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

from geolip_experiments.config import outline
from geolip_experiments.tracking import tags
from geolip_experiments.tracking.store import Store
from geolip_tuning.results.leaderboard import Spread
from geolip_tuning.results.sweep_results import SweepResults, note_unfinished

if TYPE_CHECKING:
    from mlflow.entities import Run

# Not `val/`, which holds the last epoch, whose weights are not the ones kept.
_GROUPS = ("best/", "test/", "train/", "time/", "geometry/")


@dataclass(frozen=True)
class Entrant:
    """A run, and the sweep that it won if that is what was named."""

    run: Run
    sweep: SweepResults | None

    @classmethod
    def find(cls, store: Store, reference: str) -> Self:
        note_unfinished(run := store.find(reference))
        if run.data.tags[tags.KIND] != "sweep":
            return cls(run, None)
        (sweep := SweepResults.read(store, run)).check_any_complete()
        assert sweep.leaderboard.winner
        return cls(store.find(sweep.leaderboard.winner.run_id), sweep)

    @property
    def name(self) -> str:
        return self.sweep.name if self.sweep else self.run.info.run_name

    @property
    def has_failed(self) -> bool:
        return self.run.data.tags[tags.STATE] == "FAIL"

    def seeds(self) -> list[Run]:
        """The runs of its config."""
        if not (self.sweep and (winner := self.sweep.leaderboard.winner)):
            return [self.run]
        return [self.sweep.members[each.run_id] for each in self.sweep.leaderboard.seeds(winner)]

    def spread(self, metric: str) -> Spread | None:
        values = [run.data.metrics[f"best/{metric}"] for run in self.seeds()]
        return Spread(values) if len(values) > 1 else None

    def score(self, metric: str) -> float:
        """Its mean over seeds, if it has several."""
        spread = self.spread(metric)
        return spread.mean if spread else self.run.data.metrics[f"best/{metric}"]

    def search(self) -> dict[str, Any] | None:
        """What its sweep spent, and how the winner did on fresh seeds."""
        if self.sweep is None or (winner := (board := self.sweep.leaderboard).winner) is None:
            return None
        spread = board.spread(winner)
        return {
            "trials": len(board.trials),
            "seconds": sum(each.seconds for each in (*board.trials, *board.repeats)),
            "winner": winner.number,
            "mean": spread and spread.mean,
            "std": spread and spread.std,
        }


def comparison(store: Store, entrants: list[Entrant]) -> dict[str, Any]:
    runs = [each.run for each in entrants]
    configs = [
        outline(store.config_of(run)) | {"parameters": int(run.data.params.get("parameters", 0))}
        for run in runs
    ]
    names = dict.fromkeys(key for config in configs for key in config)
    settings = {key: [config.get(key) for config in configs] for key in names}
    keys = sorted({key for run in runs for key in run.data.metrics})
    return {
        "run_ids": [run.info.run_id for run in runs],
        "names": [each.name for each in entrants],
        "sweeps": [each.search() for each in entrants],
        "settings": {key: row for key, row in settings.items() if row.count(row[0]) < len(row)},
        "metrics": {
            key: [run.data.metrics.get(key) for run in runs]
            for group in _GROUPS
            for key in keys
            if key.startswith(group)
        },
    }


def common_metric(entrants: Sequence[Entrant]) -> tuple[str, bool] | None:
    """The first of their own metrics that all of them have, and whether higher is better."""
    for own in (each.run.data.tags for each in entrants):
        if all(f"best/{own[tags.METRIC]}" in each.run.data.metrics for each in entrants):
            return own[tags.METRIC], own[tags.GOAL] == "max"
    return None


def names_of(entrants: Sequence[Entrant]) -> list[str]:
    """With the start of an id where a name is shared."""
    names = [each.name for each in entrants]
    ids = ((each.sweep or each).run.info.run_id[:8] for each in entrants)
    return [n if names.count(n) == 1 else f"{n} ({i})" for n, i in zip(names, ids, strict=True)]
