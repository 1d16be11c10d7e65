"""What a run was made with, as MLflow tags."""

import platform
import subprocess
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path

_LIBRARIES = ("geolip-lab", "torch", "torchvision", "numpy", "polars", "ray", "optuna", "mlflow")


@cache
def provenance() -> dict[str, str]:
    tags = {"version.python": platform.python_version(), "platform": platform.platform()}
    for name in _LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            tags[f"version.{name}"] = metadata.version(name)
    # Only a checkout has a commit. A wheel may sit in a .venv within someone else's repository.
    with suppress(OSError, subprocess.CalledProcessError):
        _git("ls-files", "--error-unmatch", __file__)
        tags["mlflow.source.git.commit"] = _git("rev-parse", "HEAD")
        tags["version.git"] = _git("describe", "--always", "--dirty")
    return tags


def _git(*arguments: str) -> str:
    command = ["git", "-C", str(Path(__file__).parent), *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
