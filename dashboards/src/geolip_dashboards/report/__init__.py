"""Sweeps or runs as one HTML page that needs no network."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from mlflow.entities import Run

from geolip_dashboards.queries.frames import Tables
from geolip_dashboards.queries.sweeps import sweep_tables
from geolip_dashboards.report.alignment import alignment_page as alignment_page
from geolip_dashboards.report.comparison import comparison_page as comparison_page
from geolip_dashboards.report.explanations import evidence as evidence
from geolip_dashboards.report.explanations import gallery as gallery
from geolip_dashboards.report.html import TEMPLATES, page, section, task_chart
from geolip_dashboards.report.run_page import run_page
from geolip_dashboards.report.sweep_page import sweep_page
from geolip_experiments.files import write_atomically
from geolip_experiments.tracking import tags
from geolip_experiments.tracking.store import Store
from geolip_tuning.results.sweep_results import SweepResults

if TYPE_CHECKING:
    from geolip_experiments.analysis.anchors import Anchor
    from geolip_experiments.tasks import Chart

ARTIFACT = "report.html"


def tables_of(store: Store, run: Run) -> Tables:
    if run.data.tags[tags.KIND] == "sweep":
        return sweep_tables(store, SweepResults.read(store, run, "geometry/"))
    return _run_tables(store, run)[0]


def page_of(store: Store, run: Run, examples: bool = True) -> str:
    if run.data.tags[tags.KIND] == "sweep":
        return _sweep_page(store, SweepResults.read(store, run, "geometry/"))
    for sweep in store.named(run.data.tags[tags.SWEEP]) if tags.SWEEP in run.data.tags else ():
        run.data.tags[tags.BASELINES] = sweep.data.tags.get(tags.BASELINES, "[]")
    return run_page(run, store.config_of(run), *_run_tables(store, run, examples))


def _sweep_page(store: Store, sweep: SweepResults) -> str:
    return sweep_page(sweep, store.config_of(sweep.run), sweep_tables(store, sweep))


def _run_tables(
    store: Store, run: Run, examples: bool = True
) -> "tuple[Tables, list[Chart], list[Anchor]]":
    from geolip_dashboards.queries.runs import run_tables  # which imports torch

    return run_tables(store, run, examples)


def predictions_page(model: str, charts: "Iterable[Chart]") -> str:
    return page("Predictions", f"From {model}.", map(task_chart, charts))


def explanation_page(model: str, title: str, drawing: str) -> str:
    return page("Explanation", f"From {model}.", [section(title, "", drawing)])


def trial_page(nonce: str) -> str:
    """A server's page, which asks it for all that is particular to its model."""
    return TEMPLATES.get_template("serving.html").render(nonce=nonce)


def attach(store: Store, run: Run) -> None:
    """To a sweep's run."""
    sweep = SweepResults.read(store, run, "geometry/")
    store.client.log_text(run.info.run_id, _sweep_page(store, sweep), ARTIFACT)
    store.client.set_tag(run.info.run_id, tags.REPORTED, sweep.edits)


def copy_attached(store: Store, run_id: str) -> Path:
    """The attached page, as a file in the store's folder."""
    path = store.home.reports / f"{run_id}.html"
    write_atomically(path, store.download(run_id, ARTIFACT))
    return path
