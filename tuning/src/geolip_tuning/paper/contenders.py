"""The rows of the table: each a config, with its runs on several seeds."""

import json
from collections.abc import Sequence
from typing import NamedTuple

from mlflow.entities import Run

from geolip_experiments.config import outline
from geolip_experiments.console import say
from geolip_experiments.errors import UserError
from geolip_experiments.tracking import tags
from geolip_experiments.tracking.store import Store
from geolip_tuning.results.leaderboard import TrialResult
from geolip_tuning.results.sweep_results import SweepResults


class Contender(NamedTuple):
    name: str
    runs: list[Run]


def contenders(store: Store, sources: Sequence[Run]) -> list[Contender]:
    """The usual control comes first. One sweep gives its own configs. Among several sources, a
    sweep gives its winner, and runs that differ only in their seeds are one config."""
    found: dict[str, Contender] = {}
    for run in sources:
        if run.data.tags[tags.STATE] != "COMPLETE":
            raise UserError(
                f"{run.info.run_name} has not finished. Test rows come after all the choices."
            )
        if run.data.tags[tags.KIND] == "sweep":
            rows = _of_sweep(store, SweepResults.read(store, run), alone=len(sources) == 1)
            found |= {f"{run.info.run_id} {row.name}": row for row in rows}
        else:
            settings = outline(store.config_of(run)) | dict.fromkeys(("seed", "name", "tags"))
            found.setdefault(json.dumps(settings), Contender(run.info.run_name, [])).runs.append(
                run
            )
    names = [row.name for row in found.values()]
    return [
        Contender(f"{name} {runs[0].info.run_id[:8]}" if names.count(name) > 1 else name, runs)
        for name, runs in found.values()
    ]


def _of_sweep(store: Store, sweep: SweepResults, alone: bool) -> list[Contender]:
    sweep.check_any_complete()
    board = sweep.leaderboard
    assert board.winner
    named = {sweep.name: board.winner}
    if alone and store.config_of(sweep.run).sweep.is_seeded_grid:
        configs = sorted(board.configs, key=lambda trial: (not trial.default, _label(trial)))
        named = {_label(trial): trial for trial in configs}
    elif alone and (rivals := board.rivals()):
        named = {name: rivals[name] for name in ("plain", "default", "best") if name in rivals}
        if named.get("default") == board.winner:
            del named["best"]
    if failed := sum(each.state == "FAIL" for each in (*board.trials, *board.repeats)):
        say(f"{failed} of the runs of {sweep.name} failed, and are in no mean.", "yellow")
    return [
        Contender(name, [store.client.get_run(each.run_id) for each in board.seeds(trial)])
        for name, trial in named.items()
    ]


def _label(trial: TrialResult) -> str:
    changes = [(key, value) for key, value in trial.settings.items() if key != "seed"]
    written = (f"{k}={v if isinstance(v, str) else json.dumps(v)}" for k, v in changes)
    short = (each.removeprefix("model.").removeprefix("parts.") for each in written)
    return "default" if trial.default else " ".join(short)
