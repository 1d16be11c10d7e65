"""A model's folder, as MLflow and `geolip export` write it. Its code is never run."""

from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING

from geolip_experiments.errors import UserError

if TYPE_CHECKING:
    from geolip_experiments.trained import TrainedModel

WEIGHTS, ENCODER = "artifacts/best.safetensors", "artifacts/encoder"


def is_model_folder(reference: str | Path) -> bool:
    try:
        return (Path(reference).expanduser() / "MLmodel").is_file()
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


def load_folder(folder: str | Path, what: str) -> "TrainedModel":
    from geolip_experiments.trained import TrainedModel

    model = TrainedModel.from_bytes(weights_in(folder), what)
    if (encoder := Path(folder).expanduser().resolve() / ENCODER).is_dir():
        model.info["encoder_copy"] = str(encoder)
    return model
