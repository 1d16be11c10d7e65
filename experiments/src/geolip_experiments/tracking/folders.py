"""A model's folder, as MLflow and `geolip export` write it."""

import re
from hashlib import sha256
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from geolip_experiments.config import Config, modules_of, read
from geolip_experiments.errors import UserError
from geolip_experiments.home import Home
from geolip_experiments.user_code import trust
from geolip_experiments.user_code.files import is_users, on_disk, paths_of, reachable, read_source

if TYPE_CHECKING:
    from geolip_experiments.predictor import Predictor

WEIGHTS, ENCODER = "artifacts/best.safetensors", "artifacts/encoder"
ONNX = "model.onnx"


def is_model_folder(reference: str | Path) -> bool:
    try:
        return any((Path(reference).expanduser() / name).is_file() for name in ("MLmodel", ONNX))
    except (OSError, RuntimeError, ValueError):  # a name that no path could have
        return False


def weights_in(folder: str | Path) -> bytes:
    try:
        return (Path(folder).expanduser() / WEIGHTS).read_bytes()
    except OSError as error:
        raise UserError(
            f"{folder} is not a whole model of GeoLIP Lab. Its {WEIGHTS}: {error.strerror}."
        ) from None


def digest(weights: bytes) -> str:
    return sha256(weights).hexdigest()


def digest_in(folder: str | Path) -> str:
    """Of the weights in the store from which it came."""
    from geolip_experiments.archive import read_header
    from geolip_experiments.predictor import EXPORTED

    weights = weights_in(folder)
    noted = str(read_header(weights, str(folder))["info"].get(EXPORTED))
    return noted if re.fullmatch("[0-9a-f]{64}", noted) else digest(weights)


def load_folder(folder: str | Path, what: str) -> "Predictor":
    from geolip_experiments.archive import read_header
    from geolip_experiments.predictor import Predictor

    if ((root := Path(folder).expanduser().resolve()) / ONNX).is_file():
        from geolip_experiments.onnx.loading import OnnxPredictor

        return OnnxPredictor.at(root)
    weights = weights_in(folder)
    config = read(read_header(weights, what)["config"])
    code = config.code or _released_code(root, config)
    if not trust.is_vouching():
        _refuse_code_within(root, [*code, *chain(*map(paths_of, modules_of(config)))])
    model = Predictor.from_bytes(weights, what, code)
    if (root / ENCODER).is_dir():
        model.info["encoder_copy"] = str(root / ENCODER)
    return model


def _released_code(folder: Path, config: Config) -> dict[str, str]:
    """An earlier release kept a task's module beside the lab's own packages."""

    def source(path: str) -> str | None:
        file = folder / "code" / path
        return read_source(file) if file.is_file() and is_users(path) else None

    code = reachable(config.task.partition(":")[0], source) if ":" in config.task else {}
    if folder.is_relative_to(Home().artifacts):
        trust.trust(code)
    return code


def _refuse_code_within(folder: Path, paths: list[str]) -> None:
    """A file in the working directory passes for the user's own, and that may be in the folder."""
    for path in paths:
        if (file := on_disk(path)) and file.resolve().is_relative_to(folder):
            raise UserError(
                f"{file} came with this model, and has not been run. If you trust it, add "
                "--trust-code."
            )
