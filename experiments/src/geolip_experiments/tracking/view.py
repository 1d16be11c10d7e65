"""The view in which the MLflow UI shows a sweep."""

import json
from contextlib import suppress

from mlflow import MlflowException
from mlflow.entities import Run

from geolip_experiments.tracking import tags
from geolip_experiments.tracking.links import best_first
from geolip_experiments.tracking.store import Store

VIEW = "mlflow.sharedViewState."  # and a key: the experiment's tag that the UI's Share button sets
_SECTIONS = ("best", "val", "train")


def share_view(store: Store, sweep: Run) -> Run:
    """Save a view of a sweep's trials, best first, with outcomes, scores and searched settings."""
    run_id, config = sweep.info.run_id, store.config_of(sweep).sweep
    changed = (key for each in (*config.start, *config.ablate) for key in each)
    searched = dict.fromkeys([*config.space, *changed])
    state = best_first(sweep) | {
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
