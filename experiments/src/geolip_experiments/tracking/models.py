"""Finding a trained model from what a user calls it."""

from pathlib import Path

from mlflow.entities import Run
from mlflow.entities.model_registry import ModelVersion

from geolip_experiments.errors import UserError
from geolip_experiments.predictor import Predictor
from geolip_experiments.tracking import folders, tags
from geolip_experiments.tracking.store import WEIGHTS_ARTIFACT, Store, read_download


def load_model(store: Store, reference: str) -> Predictor:
    """A run, `models:/NAME@ALIAS`, `models:/NAME/VERSION` or a folder."""
    if store.is_folder(reference):
        return folders.load_folder(reference, reference)
    if reference.startswith("models:"):
        content = version_weights(store, store.version(reference))
    else:
        content = run_weights(store, store.find(reference))
    return Predictor.from_bytes(content, reference)


def permanent_reference(store: Store, reference: str) -> str:
    """A name for the same model that a later promotion or rename will not redirect."""
    if store.is_folder(reference):
        return str(Path(reference).expanduser().resolve())
    if not reference.startswith("models:"):
        return str(store.find(reference).info.run_id)
    version = store.version(reference)
    return f"models:/{version.name}/{version.version}"


def version_weights(store: Store, version: ModelVersion) -> bytes:
    files = store.files(store.location_of(version))
    return read_download(lambda folder: files.download_artifacts(folders.WEIGHTS, folder))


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
