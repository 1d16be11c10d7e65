"""A run's weights as one of MLflow's logged models, which its UI can register."""

import re
import tempfile
from pathlib import Path
from typing import Any

from mlflow.entities import LoggedModel, LoggedModelOutput, Run
from mlflow.entities.model_registry import ModelVersion

from geolip_data.encoders import EncoderFiles
from geolip_experiments.console import say
from geolip_experiments.history import CUT_SHORT
from geolip_experiments.predictor import Predictor
from geolip_experiments.tasks import as_user_error
from geolip_experiments.tracking import folders, tags
from geolip_experiments.tracking.baselines import kept_baselines
from geolip_experiments.tracking.card import CARD, Results, model_card, readme
from geolip_experiments.tracking.local import path_of
from geolip_experiments.tracking.models import run_weights
from geolip_experiments.tracking.record import last_step
from geolip_experiments.tracking.store import WEIGHTS_ARTIFACT, Store
from geolip_experiments.tracking.summary import baselines_in


def log_model(store: Store, run: Run, model: Predictor, weights: bytes) -> LoggedModel:
    """Once for these weights. It has all that a version needs, so the UI can make one of it."""
    client, run_id = store.client, run.info.run_id
    own = {tags.WEIGHTS: folders.digest(weights)}
    own |= {tags.ENCODER: "True"} if "encoder_digest" in model.info else {}
    if found := _logged(store, run, own):
        return found
    from geolip_experiments.tracking.packaging import save_model  # which imports pandas

    with tempfile.TemporaryDirectory() as scratch, as_user_error():
        encoder = None
        if tags.ENCODER in own:
            encoder = EncoderFiles.of(model.info).copy_to(Path(scratch, "encoder"))
        folder = save_model(model, weights, Path(scratch), encoder)
        name = re.sub(r"\W+", "-", run.info.run_name)
        logged = client.create_logged_model(run.info.experiment_id, name, run_id, own)
        card = model_card(model, results_of(store, model, run), f"models:/{logged.model_id}")
        (folder / CARD).write_text(readme(card), encoding="utf-8")
        client.set_logged_model_tags(logged.model_id, {tags.NOTE: card[:5000]})
        client.log_model_artifacts(logged.model_id, str(folder))
    if (kept := path_of(logged.artifact_location)) and (root := path_of(run.info.artifact_uri)):
        store.home.share([root / WEIGHTS_ARTIFACT, *kept.rglob("*")])
    client.log_outputs(run_id, [LoggedModelOutput(logged.model_id, last_step(run))])
    return client.finalize_logged_model(logged.model_id, "READY")


def results_of(store: Store, model: Predictor, source: Run | ModelVersion) -> Results:
    """With test scores where those are at hand. A run that was resumed may have left these weights
    behind, and a sweep's tags leave out test scores."""
    scores = dict(model.scores)
    runs: list[Any] = [source]
    if isinstance(source, ModelVersion):
        scores |= {key: float(v) for key, v in source.tags.items() if key.startswith("test/")}
        runs = store.named(source.run_id) if source.run_id else []
    if not runs:
        return Results(scores)
    own, metrics = runs[0].data.tags, runs[0].data.metrics
    if own[tags.STATE] == "COMPLETE" and own.get(tags.WEIGHTS) == model.digest:
        scores |= {key: value for key, value in metrics.items() if key.startswith("test/")}
    kept = kept_baselines(model.config, own[tags.DATA])
    if sweeps := store.named(own[tags.SWEEP]) if tags.SWEEP in own else []:
        baselines = kept or baselines_in(sweeps[0].data.tags)
    else:
        baselines = baselines_in(own) or kept
    reason = own.get(tags.REASON, "")
    return Results(scores, baselines, reason if reason.startswith(CUT_SHORT) else "")


def offer_model(store: Store, run_id: str) -> None:
    """Log the weights that a run has kept. Training has succeeded even if this does not."""
    try:
        run = store.client.get_run(run_id)
        digest = run.data.tags.get(tags.WEIGHTS)
        if digest and not _logged(store, run, {tags.WEIGHTS: digest}):
            weights = run_weights(store, run)
            log_model(store, run, Predictor.from_bytes(weights, run_id), weights)
    except Exception as error:  # which a user's task may raise
        say(f"MLflow has the weights of run {run_id[:8]}, but no logged model: {error}", "yellow")


def _logged(store: Store, run: Run, own: dict[str, str]) -> LoggedModel | None:
    where = f"source_run_id = '{run.info.run_id}'"
    found = store.client.search_logged_models([run.info.experiment_id], where)
    return next((m for m in found if m.status == "READY" and own.items() <= m.tags.items()), None)
