"""Looking at results."""

import re
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from geolip_experiments.errors import UserError
from geolip_experiments.files import write_atomically
from geolip_lab._notebook import shown
from geolip_lab.types import Comparison, Diagnosis, ReportFile

if TYPE_CHECKING:
    import polars as pl


def runs(sweep: str | None = None) -> "pl.DataFrame":
    """A sweep's leaderboard, best first. Without one: all sweeps and single runs, newest first."""
    from geolip_dashboards.queries import frames
    from geolip_experiments.tracking.store import open_store
    from geolip_tuning.results.sweep_results import SweepResults

    with open_store() as store:
        if sweep is None:
            return frames.overview(store)
        return frames.leaderboard(SweepResults.read(store, store.find(sweep)))


def compare(*runs: str) -> Comparison:
    """The `settings` in which runs differ, and their `metrics`, each as a list in `run_ids` order.

    A sweep stands for its winner.
    """
    from geolip_experiments.tracking.store import open_store
    from geolip_tuning.results.sweep_results import comparison, find_run

    if len(runs) < 2:
        raise UserError("Name at least two runs to compare.")
    with open_store() as store:
        found = [find_run(store, run) for run in runs]
        return shown(comparison(store, found), store.links(*found))


def doctor(run: str) -> Diagnosis:
    """A run's `findings`, each with its `rule`, `evidence` and `advice`: overrides to try."""
    from geolip_dashboards.queries.histories import findings_of, read_history
    from geolip_experiments.tracking.store import open_store
    from geolip_tuning.results.sweep_results import find_run

    with open_store() as store:
        found = find_run(store, run)
        findings = findings_of(store, found, read_history(store, found))
    result = {"run_id": found.info.run_id, "findings": [asdict(finding) for finding in findings]}
    return shown(result, store.links(found))


def report(source: str, output: str | Path | None = None) -> ReportFile:
    """Write a sweep or a run as one HTML page, and return its `path`."""
    from geolip_dashboards.report import page_of
    from geolip_experiments.tracking.store import open_store

    with open_store() as store:
        run = store.find(source)
        name = re.sub(r"\W+", "-", run.info.run_name).strip("-")[:80]
        path = Path(output or f"report-{name}-{run.info.run_id[:8]}.html").expanduser().resolve()
        write_atomically(path, page_of(store, run).encode())
    return shown({"path": str(path)})


def tables(source: str) -> "dict[str, pl.DataFrame]":
    """The frames behind the report of a sweep or a run, by name."""
    from geolip_dashboards.report import tables_of
    from geolip_experiments.tracking.store import open_store

    with open_store() as store:
        return tables_of(store, store.find(source))


def ui(port: int | None = None) -> None:
    """Serve the MLflow UI on loopback until interrupted. The port is `$MLFLOW_PORT` or 5000."""
    from geolip_dashboards.ui import serve
    from geolip_experiments.tracking.store import open_store

    with open_store(create=True) as store:
        serve(store, port)
