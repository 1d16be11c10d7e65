"""The tables behind a sweep's report."""

import statistics
from collections import defaultdict
from dataclasses import asdict

import polars as pl
from mlflow.entities import Run

from geolip_dashboards.queries.frames import Tables, leaderboard, typed
from geolip_experiments.tracking import tags
from geolip_experiments.tracking.store import Store
from geolip_tuning.results.sweep_results import SweepResults
from geolip_tuning.results.tables import label


def sweep_tables(store: Store, sweep: SweepResults) -> Tables:
    """`leaderboard`; `curves` of the score, and their mean over `seeds`; `geometry` at each trial's
    last epoch; `importance`; an ablation's `effects`."""
    curves, geometry = [], []
    for trial in sweep.leaderboard.trials:
        run = sweep.members[trial.run_id]
        curves += [(trial.number, *point) for point in curve(store, run)]
        layers = defaultdict(list)
        for key, value in run.data.metrics.items():
            if key.startswith("geometry/"):
                layers[key.removeprefix("geometry/").rpartition(".")[0]].append(value)
        geometry += [(trial.number, name, statistics.fmean(each)) for name, each in layers.items()]
    seeds = {
        name: [sweep.members[each.run_id] for each in sweep.leaderboard.seeds(trial)]
        for name, trial in sweep.leaderboard.rivals().items()
    }
    shares = [tuple(asdict(each).values()) for each in sweep.importances]
    tables = {
        "leaderboard": leaderboard(sweep),
        "curves": typed(curves, number=int, epoch=int, value=float),
        "seeds": over_seeds(store, seeds),
        "geometry": typed(geometry, number=int, statistic=str, value=float),
        "importance": typed(shares, key=str, share=float, low=float, high=float, matters=bool),
    }
    if effects := sweep.summary()["effects"]:
        tables["effects"] = pl.DataFrame(
            [row | {"change": label(row["change"])} for row in effects]
        )
    return tables


def curve(store: Store, run: Run, metric: str | None = None) -> list[tuple[int, float]]:
    """The validation score at each epoch or, in a run that counts steps, at each scored step."""
    rows = store.history(run, f"val/{metric or run.data.tags[tags.METRIC]}")
    return sorted((row.step, row.value) for row in rows)


def over_seeds(
    store: Store, groups: dict[str, list[Run]], metric: str | None = None
) -> pl.DataFrame:
    """The mean and std of each group's curves, for as long as all of its runs went on."""
    rows = [
        (name, *point)
        for name, runs in groups.items()
        for run in runs
        for point in curve(store, run, metric)
    ]
    return (
        typed(rows, model=str, epoch=int, value=float)
        .group_by("model", "epoch", maintain_order=True)
        .agg(mean=pl.col("value").mean(), std=pl.col("value").std(), seeds=pl.len())
        .filter(pl.col("seeds") == pl.col("seeds").max().over("model"))
    )
