"""Runs side by side, where a sweep stands for its winner."""

from dataclasses import dataclass
from typing import Any, Self

from mlflow.entities import Run

from geolip_experiments.config import outline
from geolip_experiments.console import say
from geolip_experiments.tracking import tags
from geolip_experiments.tracking.store import Store
from geolip_tuning.results.sweep_results import SweepResults, note_unfinished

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
    if caveat := why_incomparable(entrants):
        say(caveat, "yellow")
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


def why_incomparable(entrants: list[Entrant]) -> str:
    kinds = {(e.run.data.tags.get(tags.VAL_DATA), e.run.data.tags[tags.METRIC]) for e in entrants}
    return "These were scored on other rows, or by other metrics." if len(kinds) > 1 else ""
