"""Addresses in the MLflow UI."""

from __future__ import annotations

import json
import os
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, urlencode, urlsplit

from geolip_experiments.errors import UserError
from geolip_experiments.tracking import tags

if TYPE_CHECKING:
    from mlflow.entities import Run

_RUNS = {"workflowType": "machine_learning"}  # or the UI opens its empty GenAI page


def link(server: str | None, run: Run, port: int | None = None) -> str:
    """`server` is the address of a team's tracking server, or None for the store's own UI."""
    if server and not server.startswith(("http://", "https://")):
        return f"Run {run.info.run_id} of experiment {run.info.experiment_id} in {server}"
    is_sweep = run.data.tags[tags.KIND] == "sweep"
    return _address(server, port) + (trials_route(run) if is_sweep else route(run))


def runs_link(server: str | None, experiment_id: str, port: int | None = None) -> str:
    return f"{_address(server, port)}#/experiments/{experiment_id}/runs?{urlencode(_RUNS)}"


def route(run: Run) -> str:
    """A run's page, from any other page of the UI."""
    return f"#/experiments/{run.info.experiment_id}/runs/{run.info.run_id}?{urlencode(_RUNS)}"


def trials_route(sweep: Run) -> str:
    """Its saved view or, if it has none, the same rows under the UI's own choice of columns."""
    key, search = sweep.data.tags.get(tags.VIEW), best_first(sweep)
    search["orderByAsc"] = json.dumps(search["orderByAsc"])
    query = urlencode(_RUNS | ({"viewStateShareKey": key} if key else search), quote_via=quote)
    return f"#/experiments/{sweep.info.experiment_id}/runs?{query}"


def ui_port() -> int:
    port = os.environ.get("MLFLOW_PORT") or "5000"
    if not (port.isdecimal() and 0 < int(port) < 65536):
        raise UserError(f"MLFLOW_PORT should be a port number, not {port!r}.")
    return int(port)


def best_first(sweep: Run) -> dict[str, Any]:
    return {
        "searchFilter": f"tags.{tags.PARENT} = '{sweep.info.run_id}'",
        "orderByKey": f"metrics.`best/{sweep.data.tags[tags.METRIC]}`",
        "orderByAsc": sweep.data.tags[tags.GOAL] == "min",
    }


def _address(server: str | None, port: int | None) -> str:
    if not server:
        return f"http://127.0.0.1:{port or ui_port()}/"
    parts = urlsplit(server)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path.rstrip('/')}/"
