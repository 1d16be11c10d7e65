"""The tables behind the reports."""

import statistics
from collections import defaultdict
from dataclasses import asdict

import polars as pl
from mlflow.entities import Run

from geolip_dashboards.queries.frames import leaderboard
from geolip_dashboards.queries.histories import findings_of, read_history
from geolip_experiments.analysis.inspection import inspect_model, task_charts
from geolip_experiments.console import say
from geolip_experiments.errors import UserError
from geolip_experiments.tasks import Chart, load_data
from geolip_experiments.tracking import tags
from geolip_experiments.tracking.models import load_model
from geolip_experiments.tracking.store import Store
from geolip_tuning.results.sweep_results import SweepResults
from geolip_tuning.results.tables import label

Tables = dict[str, pl.DataFrame]


def sweep_tables(store: Store, sweep: SweepResults) -> Tables:
    """`leaderboard`; `curves` of the score; `geometry` at each trial's last epoch; `effects`."""
    curves, geometry = [], []
    for trial in sweep.leaderboard.trials:
        history = store.client.get_metric_history(trial.run_id, sweep.metric)
        curves += sorted((trial.number, row.step, row.value) for row in history)
        layers = defaultdict(list)
        for key, value in sweep.members[trial.run_id].data.metrics.items():
            if key.startswith("geometry/"):
                layers[key.removeprefix("geometry/").rpartition(".")[0]].append(value)
        geometry += [(trial.number, name, statistics.fmean(each)) for name, each in layers.items()]
    tables = {
        "leaderboard": leaderboard(sweep),
        "curves": _frame(curves, number=int, epoch=int, value=float),
        "geometry": _frame(geometry, number=int, statistic=str, value=float),
    }
    if effects := sweep.summary()["effects"]:
        tables["effects"] = pl.DataFrame(
            [row | {"change": label(row["change"])} for row in effects]
        )
    return tables


def run_tables(store: Store, run: Run) -> tuple[Tables, list[Chart]]:
    """`curves`, `geometry` and `findings`; if weights were kept, more, and the task's charts."""
    history = read_history(store, run)
    curves, geometry = [], []
    for report in history:
        for key, value in report.metrics.items():
            if key.startswith("geometry/"):
                name, _, layer = key.removeprefix("geometry/").rpartition(".")
                geometry.append((name, int(layer), report.epoch, value))
            else:
                curves.append((key, report.epoch, value))
    findings = [tuple(asdict(finding).values()) for finding in findings_of(store, run, history)]
    tables, charts = _from_weights(store, run)
    return {
        "curves": _frame(curves, metric=str, epoch=int, value=float),
        "geometry": _frame(sorted(geometry), statistic=str, layer=int, epoch=int, value=float),
        "findings": _frame(findings, rule=str, evidence=str, advice=str),
        **tables,
    }, charts


def _from_weights(store: Store, run: Run) -> tuple[Tables, list[Chart]]:
    if tags.WEIGHTS not in run.data.tags:
        return {}, []
    try:
        model = load_model(store, run.info.run_id)
        val = load_data(model.config, store.home.datasets, model.info).val
    except UserError as error:
        say(f"Leaving out the charts that need the task and its data. {error}", "yellow")
        return {}, []
    if val is None:
        return {}, []
    charts = task_charts(model, val)
    tables = [inspect_model(model, val), *(chart.tables for chart in charts)]
    return {name: pl.DataFrame(each[name]) for each in tables for name in each}, charts


def _frame(rows: list, **schema: type) -> pl.DataFrame:
    return pl.DataFrame(rows, schema, orient="row")
