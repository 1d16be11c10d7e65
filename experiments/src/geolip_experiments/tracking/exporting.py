"""A model as a folder to send, with a card for the Hugging Face Hub."""

import shutil
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

from geolip_data.encoders import EncoderFiles
from geolip_experiments.config import flatten
from geolip_experiments.errors import UserError
from geolip_experiments.files import replacing
from geolip_experiments.onnx.loading import require_onnx
from geolip_experiments.predictor import Predictor
from geolip_experiments.privacy import from_the_data, private
from geolip_experiments.tasks import as_user_error
from geolip_experiments.tracking.card import Results, model_card, readme
from geolip_experiments.tracking.packaging import save_model


def export_model(
    model: Predictor,
    results: Results,
    path: Path,
    is_onnx: bool,
    examples: bool,
) -> dict[str, Any]:
    """Returns what the folder still has `from_data`, and for ONNX the largest `difference`."""
    shared = private(model, examples)
    card = readme(model_card(shared, results, ".", is_onnx), is_onnx)
    result: dict[str, Any] = {"from_data": from_the_data(shared.info, flatten(shared.config))}
    if _holds(path, card, model.digest):
        return result
    if path.exists() and not (path.is_dir() and not any(path.iterdir())):
        raise UserError(f"{path} exists already. Remove it, or choose another --output.")
    encoder = EncoderFiles.name_in(model.info) if "encoder" in model.info else None
    with tempfile.TemporaryDirectory() as scratch, replacing(path) as partial, as_user_error():
        shutil.rmtree(partial, ignore_errors=True)
        if is_onnx:
            require_onnx("onnx", "onnxruntime", "onnxscript")
            from geolip_experiments.onnx.writing import write_onnx

            result["difference"] = write_onnx(shared, encoder, partial)
        else:
            copy = None
            if encoder:
                files = EncoderFiles.of(model.info)
                copy = files.copy_to(Path(scratch, "encoder"), private=True)
                shared = replace(shared, info=shared.info | {"encoder_digest": copy.digest})
            shutil.move(save_model(shared, shared.to_bytes(), Path(scratch), copy), partial)
        (partial / "README.md").write_text(card + _mark(model.digest), encoding="utf-8")
    return result


def _holds(path: Path, card: str, digest: str) -> bool:
    """Whether the same command has written this folder already."""
    file = path / "README.md"
    return file.is_file() and file.read_bytes() == (card + _mark(digest)).encode()


def _mark(digest: str) -> str:
    return f"\n<!-- weights {digest} -->\n"
