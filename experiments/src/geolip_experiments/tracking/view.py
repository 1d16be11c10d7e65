"""Addresses in the MLflow UI, and the view in which it shows a sweep."""

import json
import os
from contextlib import suppress
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, urlencode, urlsplit

from mlflow import MlflowException
from mlflow.entities import Run

from geolip_experiments.errors import UserError
from geolip_experiments.tracking import tags

if TYPE_CHECKING:
    from geolip_experiments.tracking.store import Store

VIEW = "mlflow.sharedViewState."  # and a key: the experiment's tag that the UI's Share button sets
_RUNS = {"workflowType": "machine_learning"}  # or the UI opens its empty GenAI page
_SECTIONS = ("best", "val", "train")


def link(store: "Store", run: Run, port: int | None = None) -> str:
    if store.is_server and not store.uri.startswith(("http://", "https://")):
        return f"Run {run.info.run_id} of experiment {run.info.experiment_id} in {store.uri}"
    is_sweep = run.data.tags[tags.KIND] == "sweep"
    return _address(store, port) + (trials_route(run) if is_sweep else route(run))


def runs_link(store: "Store", experiment_id: str, port: int | None = None) -> str:
    return f"{_address(store, port)}#/experiments/{experiment_id}/runs?{urlencode(_RUNS)}"


def route(run: Run) -> str:
    """A run's page, from any other page of the UI."""
    return f"#/experiments/{run.info.experiment_id}/runs/{run.info.run_id}?{urlencode(_RUNS)}"


def trials_route(sweep: Run) -> str:
    """Its saved view or, if it has none, the same rows under the UI's own choice of columns."""
    key, search = sweep.data.tags.get(tags.VIEW), _search(sweep)
    search["orderByAsc"] = json.dumps(search["orderByAsc"])
    query = urlencode(_RUNS | ({"viewStateShareKey": key} if key else search), quote_via=quote)
    return f"#/experiments/{sweep.info.experiment_id}/runs?{query}"


def share_view(store: "Store", sweep: Run) -> Run:
    """Save a view of a sweep's trials, best first, with outcomes, scores and searched settings."""
    run_id, config = sweep.info.run_id, store.config_of(sweep).sweep
    changed = (key for each in (*config.start, *config.ablate) for key in each)
    searched = dict.fromkeys([*config.space, *changed])
    state = _search(sweep) | {
        "selectedColumns": [
            f"tags.`{tags.OUTCOME}`",
            f"metrics.`best/{sweep.data.tags[tags.METRIC]}`",
            *(f"params.`{key}`" for key in [*searched, "parameters"]),
        ],
        "compareRunCharts": [],
        "compareRunSections": [
            {"uuid": name, "name": name, "display": True, "isGenerated": True, "deleted": False}
            for name in _SECTIONS
        ],
        "isAccordionReordered": True,  # or they are sorted by name, with geometry before val
    }
    with suppress(MlflowException):  # a server may not let this user tag the experiment
        store.client.set_experiment_tag(sweep.info.experiment_id, VIEW + run_id, json.dumps(state))
        store.client.set_tag(run_id, tags.VIEW, run_id)
    return store.client.get_run(run_id)


def ui_port() -> int:
    port = os.environ.get("MLFLOW_PORT") or "5000"
    if not (port.isdecimal() and 0 < int(port) < 65536):
        raise UserError(f"MLFLOW_PORT should be a port number, not {port!r}.")
    return int(port)


def _search(sweep: Run) -> dict[str, Any]:
    return {
        "searchFilter": f"tags.{tags.PARENT} = '{sweep.info.run_id}'",
        "orderByKey": f"metrics.`best/{sweep.data.tags[tags.METRIC]}`",
        "orderByAsc": sweep.data.tags[tags.GOAL] == "min",
    }


def _address(store: "Store", port: int | None) -> str:
    if not store.is_server:
        return f"http://127.0.0.1:{port or ui_port()}/"
    parts = urlsplit(store.uri)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path.rstrip('/')}/"
