"""Looking at data before training on it."""

from typing import Any

from geolip_experiments.config import Overrides, load_config, overridden, read, read_by
from geolip_lab._notebook import shown
from geolip_lab.types import DataSummary


def data(source: Any, overrides: Overrides = ()) -> DataSummary:
    """What the lab reads in `source`, which is as `data` is for `train`. Nothing is trained.

    `overrides` may set the `data.*` keys, and `task`, whose default is the one that fits.
    """
    from geolip_data.core import History
    from geolip_experiments.home import Home
    from geolip_experiments.tasks import load_data, store_data, task_class
    from geolip_tuning.autotune.recognition import recognise

    source = store_data(source)
    chosen = read({"task": overridden(overrides).get("task") or recognise(source)})
    task, preset = chosen.task, task_class(chosen).autotune_preset
    config = read_by(load_config(preset, {"task": task, "data.source": source}, overrides), None)
    found = load_data(config, Home().datasets, None, History(Home().splits), preview=True)
    return shown({"task": task, **found.summary()})
