"""GeoLIP Lab: each `geolip` command is the function of the same name.

A function returns what its command prints with `--json`, or a polars frame. Torch, Ray and MLflow
are imported when a function first needs them.
"""

from geolip_experiments.errors import TrainingError, UserError
from geolip_lab._autotuning import autotune
from geolip_lab._models import align, evaluate, predict, promote
from geolip_lab._results import compare, doctor, report, runs, tables, ui
from geolip_lab._training import presets, sweep, train

__all__ = [
    "TrainingError",
    "UserError",
    "align",
    "autotune",
    "compare",
    "doctor",
    "evaluate",
    "predict",
    "presets",
    "promote",
    "report",
    "runs",
    "sweep",
    "tables",
    "train",
    "ui",
]
