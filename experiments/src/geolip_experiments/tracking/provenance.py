"""What a run was made with, as MLflow tags, and how its task differs from its commit."""

import os
import platform
import subprocess
import sys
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
        _git(here := Path(__file__).parent, "ls-files", "--error-unmatch", __file__)
        tags["mlflow.source.git.commit"] = _git(here, "rev-parse", "HEAD").strip()
        tags["version.git"] = _git(here, "describe", "--always", "--dirty").strip()
    return tags


def task_changes(task: str) -> str:
    """A patch from the last commit to the Python files of a user's task, if they differ."""
    module = sys.modules.get(task.partition(":")[0].partition(".")[0]) if ":" in task else None
    if not (file := getattr(module, "__file__", None)):
        return ""
    folder, name = Path(file).parent, "*.py" if hasattr(module, "__path__") else Path(file).name
    diff = ("diff", "--no-color", "--no-ext-diff")
    with suppress(OSError, subprocess.CalledProcessError):  # it is in no repository
        patch = _git(folder, *diff, "--relative", "HEAD", "--", name)
        new = _git(folder, "ls-files", "-z", "--others", "--exclude-standard", "--", name)
        for path in filter(None, new.split("\0")):
            patch += _git(folder, *diff, "--no-index", "--", os.devnull, path, check=False)
        return patch and f"Changes since commit {_git(folder, 'rev-parse', 'HEAD')}\n{patch}"
    return ""


def _git(folder: Path, *arguments: str, check: bool = True) -> str:
    command = ["git", "-C", str(folder), *arguments]
    return subprocess.run(command, capture_output=True, check=check).stdout.decode(errors="replace")
