"""A run's weights as one of MLflow's logged models, which its UI can register."""

import re
import tempfile
from pathlib import Path

from mlflow.entities import LoggedModel, LoggedModelOutput, Run

from geolip_experiments.console import say
from geolip_experiments.predictor import Predictor
from geolip_experiments.tracking import folders, tags
from geolip_experiments.tracking.card import code
from geolip_experiments.tracking.models import run_weights
from geolip_experiments.tracking.packaging import save_model
from geolip_experiments.tracking.record import last_step
from geolip_experiments.tracking.store import Store


def log_model(
    store: Store, run: Run, model: Predictor, weights: bytes, with_encoder: bool
) -> LoggedModel:
    """Once for these weights. Only a version that is promoted is worth a copy of its encoder."""
    client, run_id = store.client, run.info.run_id
    own = {tags.WEIGHTS: folders.digest(weights)}
    own |= {tags.ENCODER: "True"} if with_encoder and "encoder_digest" in model.info else {}
    if found := _logged(store, run, own):
        return found
    with tempfile.TemporaryDirectory() as scratch:
        folder = save_model(model, weights, Path(scratch), with_encoder)
        name = re.sub(r"\W+", "-", run.info.run_name)
        own[tags.NOTE] = ", ".join(f"{code(k)} {v:.4f}" for k, v in model.scores.items())[:2000]
        logged = client.create_logged_model(run.info.experiment_id, name, run_id, own)
        client.log_model_artifacts(logged.model_id, str(folder))
    client.log_outputs(run_id, [LoggedModelOutput(logged.model_id, last_step(run))])
    return client.finalize_logged_model(logged.model_id, "READY")


def offer_model(store: Store, run_id: str) -> None:
    """Log the weights that a run has kept. Training has succeeded even if this does not."""
    try:
        run = store.client.get_run(run_id)
        digest = run.data.tags.get(tags.WEIGHTS)
        if digest and not _logged(store, run, {tags.WEIGHTS: digest}):
            weights = run_weights(store, run)
            log_model(store, run, Predictor.from_bytes(weights, run_id), weights, False)
    except Exception as error:  # which a user's task may raise
        say(f"MLflow has the weights of run {run_id[:8]}, but no logged model: {error}", "yellow")


def _logged(store: Store, run: Run, own: dict[str, str]) -> LoggedModel | None:
    where = f"source_run_id = '{run.info.run_id}'"
    found = store.client.search_logged_models([run.info.experiment_id], where)
    return next((m for m in found if m.status == "READY" and own.items() <= m.tags.items()), None)
