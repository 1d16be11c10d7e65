"""GeoLIP Lab: each `geolip` command is the function of the same name.

A function returns what its command prints with `--json`, or a polars frame. Torch, Ray and MLflow
are imported when a function first needs them.
"""

from importlib import import_module
from typing import TYPE_CHECKING

# All at once, since MLflow may later put a stored model's copies of them first on the path.
import geolip_dashboards  # noqa: F401
import geolip_data  # noqa: F401
import geolip_model  # noqa: F401
import geolip_tuning  # noqa: F401
from geolip_experiments.config import Options
from geolip_experiments.errors import TrainingError, UserError
from geolip_lab._autotuning import autotune
from geolip_lab._data import data
from geolip_lab._housekeeping import delete, du, export, gc, import_
from geolip_lab._machines import check, node
from geolip_lab._models import (
    Model,
    align,
    evaluate,
    explain,
    load,
    predict,
    promote,
    serve,
    suggest,
)
from geolip_lab._results import compare, doctor, paper, report, runs, tables, ui
from geolip_lab._steering import add, status, stop
from geolip_lab._training import presets, scale, sweep, train

if TYPE_CHECKING:
    from geolip_experiments.tasks import Chart, Finding, Task, Token
    from geolip_lab._estimators import GeoLIPClassifier, GeoLIPRegressor
else:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        module = "geolip_lab._estimators" if "GeoLIP" in name else "geolip_experiments.tasks"
        return getattr(import_module(module), name)


__all__ = [
    "Chart",
    "Finding",
    "GeoLIPClassifier",
    "GeoLIPRegressor",
    "Model",
    "Options",
    "Task",
    "Token",
    "TrainingError",
    "UserError",
    "add",
    "align",
    "autotune",
    "check",
    "compare",
    "data",
    "delete",
    "doctor",
    "du",
    "evaluate",
    "explain",
    "export",
    "gc",
    "import_",
    "load",
    "node",
    "paper",
    "predict",
    "presets",
    "promote",
    "report",
    "runs",
    "scale",
    "serve",
    "status",
    "stop",
    "suggest",
    "sweep",
    "tables",
    "train",
    "ui",
]
