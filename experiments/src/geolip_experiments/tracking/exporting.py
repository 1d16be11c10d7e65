"""A model as a folder to send: MLflow's own format, with a card for the Hugging Face Hub."""

import shutil
import tempfile
from pathlib import Path

from mlflow.entities import Run

from geolip_experiments.errors import UserError
from geolip_experiments.files import replacing
from geolip_experiments.predictor import Predictor
from geolip_experiments.tracking import folders
from geolip_experiments.tracking.card import code, model_card
from geolip_experiments.tracking.packaging import save_model
from geolip_experiments.tracking.registry import baselines_of, recorded_test_scores
from geolip_experiments.tracking.store import Store

_FRONT_MATTER = "---\nlibrary_name: mlflow\ntags:\n- geolip\n- pytorch\n---"


def export_model(store: Store, run: Run, weights: bytes, title: str, path: Path) -> None:
    if folders.is_model_folder(path) and folders.weights_in(path) == weights:
        return
    if path.exists() and not (path.is_dir() and not any(path.iterdir())):
        raise UserError(f"{path} exists already. Remove it, or choose another --output.")
    model = Predictor.from_bytes(weights, title)
    scores = model.scores | recorded_test_scores(run, folders.digest(weights))
    card = model_card(model, scores, baselines_of(store, run, model), "./FOLDER")
    with tempfile.TemporaryDirectory() as scratch, replacing(path) as partial:
        shutil.rmtree(partial, ignore_errors=True)
        shutil.move(save_model(model, weights, Path(scratch)), partial)
        text = f"{_FRONT_MATTER}\n\n# {code(title)}\n\n{card}\n"
        (partial / "README.md").write_text(text, encoding="utf-8")
