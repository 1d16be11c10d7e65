"""Promotion: from a run's weights to a version in the MLflow model registry."""

import re
from typing import Any

from mlflow import MlflowException
from mlflow.entities import Run
from mlflow.entities.model_registry import ModelVersion

from geolip_experiments.console import say
from geolip_experiments.errors import UserError
from geolip_experiments.held_out import own_rows, rows_digest, scores_beside
from geolip_experiments.home import FORMAT
from geolip_experiments.predictor import Predictor
from geolip_experiments.tracking import folders, tags
from geolip_experiments.tracking.card import model_card
from geolip_experiments.tracking.logged import log_model, results_of
from geolip_experiments.tracking.models import run_weights, version_weights
from geolip_experiments.tracking.record import last_step, safe_key
from geolip_experiments.tracking.store import Store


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


def promote(
    store: Store, source: Run | ModelVersion, name: str, alias: str, force: bool
) -> dict[str, Any]:
    """A run's weights, or those of a version, whose run may be gone."""
    client = store.client
    if isinstance(source, ModelVersion):
        content, run_id = version_weights(store, source), source.run_id or ""
    else:
        content, run_id = run_weights(store, source), source.info.run_id
    model, digest = Predictor.from_bytes(content, run_id), folders.digest(content)

    with store.home.lock(f"model {name}"):
        aliases, versions = _registered(store, name)
        version = next(
            (v for v in versions if (v.run_id, v.tags.get(tags.WEIGHTS)) == (run_id, digest)), None
        )
        holder = next((v for v in versions if str(v.version) == str(aliases.get(alias))), None)
        if holder and holder is not version and not force:
            _check_challenger(store, model, holder, alias)
        version = version or _register(store, source, run_id, model, content, name)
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


def _check_challenger(store: Store, model: Predictor, holder: ModelVersion, alias: str) -> None:
    metric, standing = f"val/{model.task.metric}", holder.tags
    held = f"version {holder.version} of {holder.name}, which holds the alias {alias}"
    why = ""
    if metric in model.scores and standing.get(tags.VAL_DATA) != _scored_on(model):
        try:
            standing = _standing(store, model, holder)
        except Exception as error:  # it may not be one of ours, and a user's task may raise any
            standing, why = {}, f" {error}"
    if metric not in model.scores:
        problem = f"This model has no validation score to compare with {held}."
    elif metric not in standing:
        problem = f"This model was scored on other data than {held}, so they do not compare.{why}"
    else:
        ours, theirs = model.scores[metric], float(standing[metric])
        if ours == theirs or (ours > theirs) == model.task.maximize:
            return
        problem = f"This model's {metric} of {ours:.4f} is worse than the {theirs:.4f} of {held}."
    raise AliasHeld(f"{problem} Choose another --alias, or add --force.", problem)


def _standing(store: Store, model: Predictor, version: ModelVersion) -> dict[str, Any]:
    """A version's scores on the same rows as `model`'s. One that the UI or an earlier release
    registered has no tag that would tell."""
    other = Predictor.from_bytes(version_weights(store, version), version.name)
    if _scored_on(model) == _scored_on(other) or (
        model.config.data.folds == other.config.data.folds
        and rows_digest(model) == rows_digest(other)
    ):
        return other.scores
    scores = scores_beside(model, other)
    if (metric := f"val/{model.task.metric}") in scores:
        say(
            f"On this model's validation rows, version {version.version} has a {metric} of "
            f"{scores[metric]:.4f}, and this model {model.scores[metric]:.4f}."
        )
    return scores


def _scored_on(model: Predictor) -> str:
    folds = model.config.data.folds
    return f"{model.val_fingerprint}/{folds}" if folds else model.val_fingerprint


def _register(
    store: Store,
    source: Run | ModelVersion,
    run_id: str,
    model: Predictor,
    content: bytes,
    name: str,
) -> ModelVersion:
    results = results_of(store, model, source)
    if not any(key.startswith("test/") for key in results.scores):
        results.scores.update(test := _score_test(model))
        if not isinstance(source, ModelVersion):
            store.log_scores(run_id, {safe_key(k): v for k, v in test.items()}, last_step(source))
    if isinstance(source, ModelVersion):
        location, model_id = store.location_of(source), source.model_id
    else:
        logged = log_model(store, store.find(run_id), model, content)
        location, model_id = logged.artifact_location, logged.model_id
    facts = {safe_key(key): repr(value) for key, value in results.scores.items()}
    facts |= {tags.FORMAT: str(FORMAT), tags.WEIGHTS: folders.digest(content)}
    facts[tags.VAL_DATA] = _scored_on(model)
    version = store.client.create_model_version(name, location, run_id, facts, model_id=model_id)
    card = model_card(model, results, f"models:/{name}/{version.version}")
    store.client.update_model_version(name, version.version, card)
    return version


def _score_test(model: Predictor) -> dict[str, float]:
    try:
        data = own_rows(model, "test")
    except UserError as error:
        say(f"Registering without a test score. {error}", "yellow")
        return {}
    return model.score(data.test, "test") if data.test else {}
