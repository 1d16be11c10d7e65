"""Promotion: from a run's weights to a version in the MLflow model registry."""

import re
import tempfile
from hashlib import sha256
from pathlib import Path
from typing import Any

from mlflow import MlflowException
from mlflow.entities import Run
from mlflow.entities.model_registry import ModelVersion

from geolip_experiments.console import say
from geolip_experiments.errors import UserError
from geolip_experiments.home import FORMAT
from geolip_experiments.tasks import load_data
from geolip_experiments.tracking import tags
from geolip_experiments.tracking.models import run_weights
from geolip_experiments.tracking.packaging import save_model
from geolip_experiments.tracking.record import log_scores, safe_key
from geolip_experiments.tracking.store import Store
from geolip_experiments.trained import TrainedModel, rows_fingerprint


class AliasHeld(UserError):
    """The alias belongs to a version that this model has not beaten."""

    def __init__(self, message: str, problem: str = "") -> None:
        super().__init__(message)
        self.problem = problem


def check_names(name: str, alias: str) -> None:
    if not re.fullmatch(r"\w[\w .-]{0,199}", name):
        raise UserError(f"A model's name takes letters, digits, spaces and _ . -, not {name!r}.")
    if not re.fullmatch(r"(?!(latest|v\d+)$)[a-z0-9_-]{1,200}", alias, re.IGNORECASE):
        raise UserError(
            f"{alias!r} cannot be an alias. Use letters, digits, _ and -; "
            "MLflow reserves `latest` and names such as `v1`."
        )


def promote(store: Store, run: Run, name: str, alias: str, force: bool) -> dict[str, Any]:
    client, run_id = store.client, run.info.run_id
    content = run_weights(store, run)
    model, digest = TrainedModel.from_bytes(content, run_id), sha256(content).hexdigest()

    with store.home.lock(f"model {name}"):
        aliases, versions = _registered(store, name)
        version = next(
            (v for v in versions if (v.run_id, v.tags.get(tags.WEIGHTS)) == (run_id, digest)), None
        )
        holder = next((v for v in versions if str(v.version) == str(aliases.get(alias))), None)
        if holder and holder is not version and not force:
            _check_challenger(model, holder, alias)
        version = version or _register(store, run, model, content, name)
        client.set_registered_model_alias(name, alias, version.version)

    metrics = {k: float(v) for k, v in version.tags.items() if k.startswith(("val/", "test/"))}
    return {
        "name": name,
        "version": int(version.version),
        "alias": alias,
        "run_id": run_id,
        "metrics": dict(
            sorted(metrics.items(), key=lambda item: (item[0].startswith("test"), item))
        ),
    }


def _registered(store: Store, name: str) -> tuple[dict[str, Any], list[ModelVersion]]:
    try:
        aliases = store.client.get_registered_model(name).aliases
    except MlflowException as error:
        if error.error_code != "RESOURCE_DOES_NOT_EXIST":
            raise
        store.client.create_registered_model(name)
        return {}, []
    return aliases, store.client.search_model_versions(f"name = '{name}'")  # see check_names


def _check_challenger(model: TrainedModel, holder: ModelVersion, alias: str) -> None:
    metric = f"val/{model.task.metric}"
    held = f"version {holder.version} of {holder.name}, which holds the alias {alias}"
    if metric not in model.scores:
        problem = f"This model has no validation score to compare with {held}."
    elif holder.tags.get(tags.VAL_DATA) != _scored_on(model) or metric not in holder.tags:
        problem = f"This model was scored on other data than {held}, so the two do not compare."
    else:
        ours, theirs = model.scores[metric], float(holder.tags[metric])
        if ours == theirs or (ours > theirs) == model.task.maximize:
            return
        problem = f"This model's {metric} of {ours:.4f} is worse than the {theirs:.4f} of {held}."
    raise AliasHeld(f"{problem} Choose another --alias, or add --force.", problem)


def _scored_on(model: TrainedModel) -> str:
    folds = model.config.data.folds
    return f"{model.val_fingerprint}/{folds}" if folds else model.val_fingerprint


def _register(
    store: Store, run: Run, model: TrainedModel, content: bytes, name: str
) -> ModelVersion:
    run_id, digest = run.info.run_id, sha256(content).hexdigest()
    scores = {key: value for key, value in run.data.metrics.items() if key.startswith("test/")}
    if not scores or run.data.tags[tags.STATE] != "COMPLETE":
        scores = _score_test(store, model)
        logged = run.data.metrics
        log_scores(store, run_id, scores, int(logged.get("train/step") or logged["train/epoch"]))

    # A resumed run may be promoted again, and must not overwrite its earlier version.
    artifact = f"model-{digest[:8]}"
    with tempfile.TemporaryDirectory() as scratch:
        store.client.log_artifacts(run_id, str(save_model(model, content, Path(scratch))), artifact)
    facts = {safe_key(key): repr(value) for key, value in (model.scores | scores).items()}
    facts |= {tags.FORMAT: str(FORMAT), tags.WEIGHTS: digest, tags.VAL_DATA: _scored_on(model)}
    source = f"{run.info.artifact_uri}/{artifact}"
    return store.client.create_model_version(name, source, run_id, facts)


def _score_test(store: Store, model: TrainedModel) -> dict[str, float]:
    try:
        data = load_data(model.config, store.home.datasets, model.info)
    except UserError as error:
        say(f"Registering without a test score. {error}", "yellow")
        return {}
    if rows_fingerprint(data) != model.val_fingerprint:
        say("Registering without a test score: the data has changed since training.", "yellow")
        return {}
    return model.score(data.test, "test") if data.test else {}
