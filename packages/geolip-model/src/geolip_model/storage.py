"""The stored format: one safetensors file, with the settings in its metadata."""

import json
from collections.abc import Collection, Mapping
from dataclasses import asdict
from pathlib import Path
from uuid import uuid4

from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor, nn

from geolip_model.config import ModelConfig

FORMAT_VERSION = 1


def write(
    path: Path,
    name: str,
    config: ModelConfig,
    weights: Mapping[str, Tensor],
    swaps: Mapping[str, str],
) -> None:
    """Write the file whole or not at all."""
    metadata = {
        "geolip_format": str(FORMAT_VERSION),
        "name": name,
        "config": json.dumps(asdict(config)),
        "swaps": json.dumps(swaps),
    }
    # Copies, since safetensors refuses tied weights.
    tensors = {eager_key(k): v.to("cpu", copy=True).contiguous() for k, v in weights.items()}
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid4().hex}.partial")
    try:
        partial.touch()
        mode = partial.stat().st_mode  # safetensors ignores the umask, locking out a shared store
        save_file(tensors, partial, metadata)
        partial.chmod(mode)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def read(path: Path) -> tuple[str, ModelConfig, dict[str, Tensor], dict[str, str]]:
    """The name, settings, weights and swapped parts that `write` stored."""
    if not path.is_file():
        raise FileNotFoundError(f"no model file at {path}")
    try:
        with safe_open(path, framework="pt") as file:
            metadata = file.metadata() or {}
            # Copies, since the tensors would otherwise stay mapped to the file.
            weights = {key: file.get_tensor(key).clone() for key in file.keys()}  # noqa: SIM118
    except SafetensorError as error:
        raise ValueError(f"{path} is not a safetensors file, or is damaged: {error}") from error

    if "geolip" in metadata:
        raise ValueError(
            f"{path} holds a lab run's weights, not a model written by save(); "
            "load the run with geolip_lab.load, whose network.backbone is the model"
        )
    version = metadata.get("geolip_format", "")
    if not version.isdecimal():
        raise ValueError(
            f"{path} was not written by a GeoLIP model's save(); "
            "for a geolip-core checkpoint, use from_geolip_core"
        )
    if int(version) > FORMAT_VERSION:
        raise ValueError(
            f"{path} has format version {version}, and this release reads up to "
            f"{FORMAT_VERSION}; upgrade geolip-model"
        )
    try:
        config = ModelConfig(**json.loads(metadata["config"]))
        return metadata["name"], config, weights, json.loads(metadata.get("swaps", "{}"))
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{path} holds settings that this release cannot read: {error}") from error


def assign(model: nn.Module, weights: Mapping[str, Tensor], source: str) -> None:
    """Make `weights` the model's own tensors, or say how `source` fails to fit it."""
    wanted = model.state_dict()
    faults = {
        "missing": [key for key in wanted if key not in weights],
        "unexpected": [key for key in weights if key not in wanted],
        "wrong shape for": [
            f"{key} ({tuple(weights[key].shape)}, not {tuple(tensor.shape)})"
            for key, tensor in wanted.items()
            if key in weights and weights[key].shape != tensor.shape
        ],
    }
    if found := [f"{fault} {_first_few(keys)}" for fault, keys in faults.items() if keys]:
        raise ValueError(f"{source} does not fit the model's settings: {'; '.join(found)}")
    model.load_state_dict(weights, assign=True)


def eager_key(key: str) -> str:
    """A state-dict key without the level that `torch.compile(module)` inserts."""
    return key.replace("_orig_mod.", "")


def _first_few(keys: Collection[str], limit: int = 4) -> str:
    shown = ", ".join(list(keys)[:limit])
    return shown if len(keys) <= limit else f"{shown} and {len(keys) - limit} more"
