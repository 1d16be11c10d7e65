"""Looking at results."""

from typing import TYPE_CHECKING, Any

from geolip_experiments.errors import UserError

if TYPE_CHECKING:
    import polars as pl


def runs(sweep: str | None = None) -> "pl.DataFrame":
    """A sweep's leaderboard, best first. Without one: all sweeps and single runs, newest first."""
    from geolip_dashboards import frames
    from geolip_dashboards.results import SweepResults
    from geolip_experiments.tracking.store import open_store

    with open_store() as store:
        if sweep is None:
            return frames.overview(store)
        return frames.leaderboard(SweepResults.read(store, store.find(sweep)))


def compare(*runs: str) -> dict[str, Any]:
    """The `settings` in which runs differ, and their `metrics`, each as a list in `run_ids` order.

    A sweep stands for its winner.
    """
    from geolip_dashboards.results import comparison, find_run
    from geolip_experiments.tracking.store import open_store

    if len(runs) < 2:
        raise UserError("Name at least two runs to compare.")
    with open_store() as store:
        return comparison(store, [find_run(store, run) for run in runs])


def ui(port: int | None = None) -> None:
    """Serve the MLflow UI on loopback until interrupted. The port is `$MLFLOW_PORT` or 5000."""
    from geolip_dashboards.ui import serve
    from geolip_experiments.tracking.store import open_store

    with open_store(create=True) as store:
        serve(store, port)
