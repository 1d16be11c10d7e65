"""What a run was made with, as MLflow tags."""

import platform
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path

_LIBRARIES = (
    *("geolip-lab", "torch", "torchvision", "numpy", "polars", "ray", "optuna", "mlflow"),
    *("transformers", "lightgbm", "scikit-learn"),
)
_NAMES = {"version.git": "The lab's commit", "platform": "The platform"}


@cache
def provenance() -> dict[str, str]:
    tags = {"version.python": platform.python_version(), "platform": platform.platform()}
    for name in _LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            tags[f"version.{name}"] = metadata.version(name)
    # Only a checkout has a commit. A wheel may sit in a .venv within someone else's repository.
    with suppress(OSError, subprocess.CalledProcessError):
        _git(here := Path(__file__).parent, "ls-files", "--error-unmatch", __file__)
        tags["mlflow.source.git.commit"] = _git(here, "rev-parse", "HEAD").strip()
        tags["version.git"] = _git(here, "describe", "--always", "--dirty").strip()
    return tags


def changes_since(own: Mapping[str, str]) -> list[str]:
    """How this environment differs from that of the run with these tags."""
    now = provenance()
    return [
        f"{_NAMES.get(key, key.removeprefix('version.'))} was {own.get(key, 'unknown')}, "
        f"and is now {now.get(key, 'unknown')}."
        for key in {**own, **now}
        if key.startswith(("version.", "platform")) and own.get(key) != now.get(key)
    ]


def _git(folder: Path, *arguments: str) -> str:
    command = ["git", "-C", str(folder), *arguments]
    return subprocess.run(command, capture_output=True, check=True).stdout.decode(errors="replace")
