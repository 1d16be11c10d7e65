"""A model's folder, as MLflow and `geolip export` write it. Its code is never run."""

from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING

from geolip_experiments.errors import UserError

if TYPE_CHECKING:
    from geolip_experiments.predictor import Predictor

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


def load_folder(folder: str | Path, what: str) -> "Predictor":
    from geolip_experiments.archive import read_header
    from geolip_experiments.predictor import Predictor

    weights, root = weights_in(folder), Path(folder).expanduser().resolve()
    _refuse_own_code(root, str(read_header(weights, what)["config"].get("task")))
    model = Predictor.from_bytes(weights, what)
    if (root / ENCODER).is_dir():
        model.info["encoder_copy"] = str(root / ENCODER)
    return model


def _refuse_own_code(folder: Path, task: str) -> None:
    """A task is imported from the working directory, which may lead into the folder."""
    module, is_own, _ = task.partition(":")
    parts = module.split(".")
    for path in (Path(*parts[: n + 1]) for n in range(len(parts) if is_own else 0)):
        if path.resolve().is_relative_to(folder) and any(path.parent.glob(f"{path.name}*")):
            raise UserError(
                f"The task {task} is code in {folder}, which the lab does not run. If you trust "
                "it, copy the module to your own project, and work from there."
            )
