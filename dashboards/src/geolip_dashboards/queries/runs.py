"""A run, read back from MLflow: its metrics by epoch, and the tables behind its report."""

import json
from collections import defaultdict
from dataclasses import asdict

import polars as pl
from mlflow.entities import Run

from geolip_dashboards.queries.frames import Tables, typed
from geolip_experiments.analysis.anchors import Anchor, describe_anchors
from geolip_experiments.analysis.doctor import diagnose
from geolip_experiments.analysis.inspection import inspect_model, task_charts
from geolip_experiments.analysis.mistakes import mistakes_of
from geolip_experiments.console import say
from geolip_experiments.errors import UserError
from geolip_experiments.files import check_format
from geolip_experiments.held_out import described_split, own_rows
from geolip_experiments.history import EPOCH, EpochMetrics
from geolip_experiments.home import FORMAT
from geolip_experiments.tasks import Chart, Finding
from geolip_experiments.tracking import tags
from geolip_experiments.tracking.models import load_model
from geolip_experiments.tracking.store import HISTORY_ARTIFACT, Store

_OURS = ("train/", "val/", "best/", "geometry/", "balancer/", "time/")


def read_history(store: Store, run: Run) -> list[EpochMetrics]:
    """The epochs that had been logged whole when `run` was fetched."""
    run_id = run.info.run_id
    if store.has_artifact(run, HISTORY_ARTIFACT):
        stored = json.loads(store.download(run_id, HISTORY_ARTIFACT))
        check_format(f"The history of {run_id}", stored["format"], FORMAT)
        return [EpochMetrics(**report) for report in stored["epochs"]]
    steps: dict[int, dict[str, float]] = defaultdict(dict)
    for row in store.history(run):
        if row.key.startswith(_OURS):
            steps[row.step][row.key] = row.value
    last = int(run.data.metrics.get(EPOCH, 0))
    return [EpochMetrics(n, steps[step], 0) for n, step in enumerate(sorted(steps)[:last], 1)]


def findings_of(store: Store, run: Run, history: list[EpochMetrics]) -> list[Finding]:
    own = run.data.tags
    return diagnose(store.config_of(run), history, own[tags.STATE], own.get(tags.REASON, ""))


def run_tables(store: Store, run: Run, examples: bool) -> tuple[Tables, list[Chart], list[Anchor]]:
    """`curves`, `geometry` and `findings`; if weights were kept, more tables, the task's charts and
    the anchors."""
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
    tables, charts, anchors = _from_weights(store, run, examples)
    return (
        {
            "curves": typed(curves, metric=str, epoch=int, value=float),
            "geometry": typed(sorted(geometry), statistic=str, layer=int, epoch=int, value=float),
            "findings": typed(findings, rule=str, evidence=str, advice=str),
            **tables,
        },
        charts,
        anchors,
    )


def _from_weights(
    store: Store, run: Run, examples: bool
) -> tuple[Tables, list[Chart], list[Anchor]]:
    if tags.WEIGHTS not in run.data.tags:
        return {}, [], []
    try:
        model = load_model(store, run.info.run_id)
        data = own_rows(model, split := described_split(model))
    except UserError as error:
        say(f"Leaving out the charts that need the task and its data. {error}", "yellow")
        return {}, [], []
    if (rows := data.splits.get(split)) is None:
        return {}, [], []
    # Charts of training rows would flatter the model.
    charts = task_charts(model, rows) if split == "val" and examples else []
    anchors = describe_anchors(model, data, split) if examples else []
    mistakes = mistakes_of(model, data, split)
    if not examples:
        mistakes = {name: mistakes[name] for name in {"held_out", "confusion"} & mistakes.keys()}
    geometry = inspect_model(model, rows)
    tables = [geometry, mistakes, *(chart.tables for chart in charts)]
    return {name: pl.DataFrame(each[name]) for each in tables for name in each}, charts, anchors
