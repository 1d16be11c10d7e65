"""Results as polars frames."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

import polars as pl
from mlflow.entities import Run

from geolip_dashboards.results import SweepResults, score_of
from geolip_experiments.config import flatten
from geolip_experiments.tracking import tags
from geolip_experiments.tracking.store import Store


def leaderboard(sweep: SweepResults) -> pl.DataFrame:
    """One row for each trial, best first, with a column for each searched key."""
    summary = sweep.summary()
    described = {trial["number"]: trial for trial in summary["trials"]}
    rows = []
    for trial in sweep.standings.trials:
        row = described[trial.number] | {"pareto": trial.number in summary["pareto"]}
        settings = row.pop("params")
        rows.append(row | settings)
    return _frame(rows)


def overview(store: Store) -> pl.DataFrame:
    """One row for each sweep and single run, newest first. A sweep shows its best trial's score."""
    scores = defaultdict(list)
    runs = store.search({tags.KIND: None})
    for run in runs:
        if run.data.tags[tags.KIND] == "trial":
            scores[run.data.tags[tags.SWEEP]].append(score_of(run))
    experiments = {
        e.experiment_id: e.name for e in store.client.search_experiments(max_results=50_000)
    }
    rows = []
    for run in runs:
        own, trials = run.data.tags, scores[run.info.run_id]
        if own[tags.KIND] in ("run", "sweep"):
            values = [value for value in trials or [score_of(run)] if value is not None]
            rows.append(
                {
                    "run_id": run.info.run_id,
                    "name": run.info.run_name,
                    "experiment": experiments[run.info.experiment_id],
                    "kind": own[tags.KIND],
                    "state": own[tags.STATE],
                    "trials": len(trials) or None,
                    "metric": f"val/{own[tags.METRIC]}",
                    "value": (max if own[tags.GOAL] == "max" else min)(values, default=None),
                    "started": datetime.fromtimestamp(run.info.start_time // 1000, UTC),
                }
            )
    return _frame(rows)


def comparison(store: Store, runs: Sequence[Run]) -> pl.DataFrame:
    """A column for each run: first the settings that differ, then the metrics."""
    settings = [
        flatten(store.config_of(run)) | {"parameters": run.data.params.get("parameters")}
        for run in runs
    ]
    metrics = [run.data.metrics for run in runs]
    # `val/…` holds the last epoch, whose weights are not the ones kept.
    groups = ("best/", "test/", "train/", "time/", "geometry/")
    keys = sorted({key for each in metrics for key in each})
    rows = [
        ("setting", key, *(str(each[key]) for each in settings))
        for key in settings[0]
        if any(each[key] != settings[0][key] for each in settings)
    ] + [
        ("metric", key, *(f"{each[key]:.6g}" if key in each else None for each in metrics))
        for group in groups
        for key in keys
        if key.startswith(group)
    ]
    columns = ["kind", "key", *(run.info.run_id for run in runs)]
    return pl.DataFrame(rows, dict.fromkeys(columns, pl.String), orient="row")


def to_csv(frame: pl.DataFrame) -> str:
    """A spreadsheet would run text that begins like a formula, so that gets a leading quote."""
    text = pl.col(pl.String).str.replace(r"^([=+\-@\t\r])", "'$1")
    return frame.with_columns(text).write_csv()


def _frame(rows: list[dict[str, Any]]) -> pl.DataFrame:
    return pl.DataFrame(rows, infer_schema_length=None, strict=False)
