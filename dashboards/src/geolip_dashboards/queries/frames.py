"""Results as polars frames."""

from datetime import UTC, datetime
from typing import Any

import polars as pl

from geolip_experiments.tracking import tags
from geolip_experiments.tracking.store import Store
from geolip_tuning.results.sweep_results import SweepResults, score_of

Tables = dict[str, pl.DataFrame]


def leaderboard(sweep: SweepResults) -> pl.DataFrame:
    """One row for each trial, best first, with a column for each searched key."""
    summary = sweep.summary()
    described = {trial["number"]: trial for trial in summary["trials"]}
    rows = []
    for trial in sweep.leaderboard.trials:
        row = described[trial.number] | {"pareto": trial.number in summary["pareto"]}
        settings = row.pop("params")
        rows.append(row | settings)
    return _frame(rows)


def overview(store: Store) -> pl.DataFrame:
    """One row for each sweep and single run, newest first. A sweep shows its winner's score."""
    runs = [run for kind in ("sweep", "run") for run in store.search({tags.KIND: kind})]
    runs.sort(key=lambda run: -run.info.start_time)
    experiments = store.experiments()
    rows = []
    for run in runs:
        own, value, trials = run.data.tags, score_of(run), None
        if own[tags.KIND] == "sweep":
            leaderboard = SweepResults.read(store, run).leaderboard
            value = leaderboard.winner.value if leaderboard.winner else None
            trials = len(leaderboard.trials)
        rows.append(
            {
                "run_id": run.info.run_id,
                "name": run.info.run_name,
                "experiment": experiments[run.info.experiment_id],
                "kind": own[tags.KIND],
                "state": _state(store, own),
                "trials": trials,
                "metric": f"val/{own[tags.METRIC]}",
                "value": value,
                "started": datetime.fromtimestamp(run.info.start_time // 1000, UTC),
            }
        )
    return _frame(rows)


def _state(store: Store, own: dict[str, str]) -> str:
    """A run that was killed, or that met a full disk, could not record its end."""
    ours = own[tags.KIND] == "run" and own[tags.STORE] == store.id
    dead = ours and own[tags.STATE] == "RUNNING" and not store.home.is_locked(own[tags.ID])
    return "INTERRUPTED" if dead else own.get(tags.PENDING, own[tags.STATE])


def typed(rows: list[Any], **schema: type) -> pl.DataFrame:
    return pl.DataFrame(rows, schema, orient="row")


def _frame(rows: list[dict[str, Any]]) -> pl.DataFrame:
    return pl.DataFrame(rows, infer_schema_length=None, strict=False)
