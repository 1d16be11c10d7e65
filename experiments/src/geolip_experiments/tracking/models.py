"""Finding a trained model from what a user calls it."""

import re

from mlflow import MlflowException
from mlflow.entities import Run
from mlflow.entities.model_registry import ModelVersion
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from geolip_experiments.errors import UserError, did_you_mean
from geolip_experiments.tracking import tags
from geolip_experiments.tracking.record import WEIGHTS_ARTIFACT
from geolip_experiments.tracking.store import Store, read_download
from geolip_experiments.trained import TrainedModel

REGISTERED_WEIGHTS = "artifacts/best.safetensors"


def load_model(store: Store, reference: str) -> TrainedModel:
    """A run id, `models:/NAME@ALIAS` or `models:/NAME/VERSION`. No stored code is run."""
    if not reference.startswith("models:"):
        return TrainedModel.from_bytes(run_weights(store, store.find(reference)), reference)
    source = str(find_version(store, reference).source)
    files = get_artifact_repository(source, store.uri, store.registry_uri)
    content = read_download(lambda folder: files.download_artifacts(REGISTERED_WEIGHTS, folder))
    return TrainedModel.from_bytes(content, reference)


def permanent_reference(store: Store, reference: str) -> str:
    """A name for the same model that a later promotion will not redirect."""
    if not reference.startswith("models:"):
        return store.find(reference).info.run_id
    version = find_version(store, reference)
    return f"models:/{version.name}/{version.version}"


def run_weights(store: Store, run: Run) -> bytes:
    run_id, kind = run.info.run_id, run.data.tags[tags.KIND]
    if tags.WEIGHTS in run.data.tags:
        return store.download(run_id, WEIGHTS_ARTIFACT)
    if kind == "sweep":
        name = run.info.run_name
        raise UserError(f"{name} is a sweep. Name one of its trials, which `geolip runs` lists.")
    if kind == "run" and run.data.tags[tags.STATE] != "FAIL":
        raise UserError(f"This run has not finished. Continue it: geolip train --resume {run_id}")
    if kind == "run":
        raise UserError(f"This run has no weights. {run.data.tags.get(tags.REASON, '')}")
    raise UserError(
        "The weights of this trial were not kept: a sweep keeps those of its best "
        f"sweep.keep_weights trials. Retrain it with: geolip train {run_id}"
    )


def find_version(store: Store, reference: str) -> ModelVersion:
    match = re.fullmatch(r"models:/([^/]+?)(?:@([\w-]+)|/(\d+))", reference)
    if match is None:
        raise UserError(f"{reference} should read models:/NAME@ALIAS or models:/NAME/VERSION.")
    name, alias, number = match.groups()
    models = {
        model.name: model for model in store.client.search_registered_models(max_results=1000)
    }
    try:
        if alias:
            return store.client.get_model_version_by_alias(name, alias)
        return store.client.get_model_version(name, number)
    except MlflowException:
        if name not in models:
            hint, where = did_you_mean(name, models), store.registry_uri
            raise UserError(f"No model named {name} is registered in {where}.{hint}") from None
        aliases = ", ".join(models[name].aliases) or "none"
        raise UserError(f"There is no {reference}. The aliases of {name}: {aliases}.") from None
