"""A sweep or a run as one HTML page that needs no network."""

from mlflow.entities import Run

from geolip_dashboards.queries.tables import Tables, run_tables, sweep_tables
from geolip_dashboards.report.run_page import run_page
from geolip_dashboards.report.sweep_page import sweep_page
from geolip_experiments.tracking import tags
from geolip_experiments.tracking.store import Store
from geolip_tuning.results.sweep_results import SweepResults

ARTIFACT = "report.html"


def tables_of(store: Store, run: Run) -> Tables:
    if run.data.tags[tags.KIND] == "sweep":
        return sweep_tables(store, SweepResults.read(store, run))
    return run_tables(store, run)


def page_of(store: Store, run: Run) -> str:
    config = store.config_of(run)
    if run.data.tags[tags.KIND] == "sweep":
        sweep = SweepResults.read(store, run)
        return sweep_page(sweep, config, sweep_tables(store, sweep))
    return run_page(run, config, run_tables(store, run))


def attach(store: Store, run: Run) -> None:
    store.client.log_text(run.info.run_id, page_of(store, run), ARTIFACT)
