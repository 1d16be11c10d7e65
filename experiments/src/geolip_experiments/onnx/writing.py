"""The files of an ONNX export."""

import json
from dataclasses import replace
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
import torch

from geolip_data import Batch
from geolip_data.encoders import FrozenEncoder
from geolip_data.inputs import slots
from geolip_data.portable import ONNX_FORMAT, encoder_file
from geolip_experiments.bundling import runtime_sources
from geolip_experiments.config import flatten
from geolip_experiments.errors import UserError
from geolip_experiments.files import write_atomically
from geolip_experiments.onnx.checking import check_export
from geolip_experiments.onnx.graphs import Network, write_encoder
from geolip_experiments.predictor import Predictor
from geolip_experiments.tasks import Supervised, as_user_error

SCRIPT = '''\
"""Predicts without torch. Run `python predict.py INPUT`, or import `predict` from here."""

from pathlib import Path

from geolip_runtime.portable.runtime import Model

model = Model(Path(__file__).parent)
predict = model.predict

if __name__ == "__main__":
    from geolip_runtime.portable.command import main

    main(model)
'''


def write_onnx(model: Predictor, encoder_name: str | None, folder: Path) -> float:
    """Returns how far the export is from `model`, whose encoder is found by `encoder_name`."""
    about: dict[str, Any] = {"format": ONNX_FORMAT, "info": model.info, "scores": model.scores}
    about["config"], notation = flatten(model.config), _task_of(model).notation
    about |= {
        "slots": slots(model.info),
        "decimal": notation.decimal,
        "day_first": notation.day_first,
    }
    about["info"] = {"encoder_prompt": ""} | _task_of(model).target.info
    model = replace(model, info=model.info | {"encoder_copy": encoder_name})
    model.device = torch.device("cpu")
    folder.mkdir()
    with as_user_error():
        network = Network(model.network, model.info.get("calibration", {}).get("scale", 1))
        about["reads"] = network.write(_sample(model, network), folder / "model.onnx")
        about |= _write_encoders(model.info, folder) if "encoder" in model.info else {}
    if members := network.ngrams.items():
        arrays = {
            f"{k}.{n}": getattr(m, k).numpy() for n, m in members for k in ("known", "rarity")
        }
        np.savez(folder / "ngrams.npz", **arrays)
    texts = runtime_sources() | {"predict.py": SCRIPT, "model.json": json.dumps(about)}
    for name, text in (texts | {"requirements.txt": _requirements(model.info)}).items():
        write_atomically(folder / name, text.encode())
    return check_export(model, folder)


def _task_of(model: Predictor) -> Supervised:
    if ":" in model.config.task or not isinstance(model.task, Supervised):
        raise UserError(
            f"The task {model.config.task} cannot be exported to ONNX, which is for the tasks "
            "text, images, table and sequences. Leave out --format to export it for MLflow."
        )
    return model.task


def _sample(model: Predictor, network: Network) -> Batch:
    """Tracing takes a size of 1 for a constant, so each has several rows and positions."""
    task = _task_of(model)
    batch = {k: t for k, t in task.batch_of([task.example()] * 3).items() if "ngrams" not in k}
    for key in (key for key in batch if key.startswith("tokens")):
        batch[key] = torch.ones(3, 5, dtype=torch.int64)
    for key in (key for key in batch if key.startswith(("states", "features"))):
        batch[key] = batch[key][:, :1].repeat(1, 5, 1)
    for number in network.ngrams:
        batch[f"terms.{number}"] = torch.zeros(3, 7, dtype=torch.int64)
        batch[f"weights.{number}"] = torch.zeros(3, 7)
    return batch


def _write_encoders(info: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Returns what the script must know of them."""
    encoder, about = FrozenEncoder.of(info, "cpu"), {}
    options = info.get("state_layers"), info.get("encoder_top", {}).get("num_hidden_layers", 0)
    if (kind := "image states") in info["inputs"]:
        images = torch.zeros(2, *info["shape"], dtype=torch.uint8)
        write_encoder(encoder, images, *options, folder / encoder_file(kind))
    if (kind := "text states") in info["inputs"]:
        if not encoder.tokenizer.is_fast:
            raise UserError(f"The tokenizer of {info['encoder']} cannot run without transformers.")
        ((ids,),) = encoder.cut(["a b c"], 64)
        write_encoder(encoder, torch.tensor([ids, ids]), *options, folder / encoder_file(kind))
        tokenizer = json.loads(encoder.tokenizer.backend_tokenizer.to_str())
        tokenizer |= {"truncation": None, "padding": None}
        write_atomically(folder / "tokenizer.json", json.dumps(tokenizer).encode())
        about["windows"] = encoder.windows._asdict()
    return about


def _requirements(info: dict[str, Any]) -> str:
    kinds, names = set(info["inputs"]), ["numpy", "onnxruntime"]
    names += ["pillow"] * bool(kinds & {"pixels", "image states"})
    names += ["regex"] * bool(kinds & {"tokens", "ngrams"})
    names += ["tokenizers"] * ("text states" in kinds)
    return "".join(f"{name}=={metadata.version(name)}\n" for name in names)
