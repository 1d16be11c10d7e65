"""Looking at results."""

from typing import TYPE_CHECKING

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


def compare(*runs: str) -> "pl.DataFrame":
    """The settings in which runs differ, then their metrics. A sweep stands for its winner."""
    from geolip_dashboards import frames
    from geolip_dashboards.results import SweepResults
    from geolip_experiments.tracking import tags
    from geolip_experiments.tracking.store import open_store

    with open_store() as store:
        found = {}
        for run in map(store.find, runs):
            if run.data.tags[tags.KIND] == "sweep":
                run = store.find(SweepResults.read(store, run).choose(None).run_id)
            found[run.info.run_id] = run
        if len(found) < 2:
            raise UserError("Name at least two different runs to compare.")
        return frames.comparison(store, list(found.values()))


def ui(port: int | None = None) -> None:
    """Serve the MLflow UI on loopback until interrupted. The port is `$MLFLOW_PORT` or 5000."""
    from geolip_dashboards.ui import serve
    from geolip_experiments.tracking.store import open_store

    with open_store(create=True) as store:
        serve(store, port)
