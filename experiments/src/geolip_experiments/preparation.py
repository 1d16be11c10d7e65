"""What a tracked run and a sweep both do before they train."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from geolip_data import BUILT_IN, Dataset
from geolip_experiments.config import Config, build, flatten
from geolip_experiments.console import say
from geolip_experiments.home import Home
from geolip_experiments.tasks import Task, load_data, make_task
from geolip_experiments.tracking import tags
from geolip_experiments.tracking.models import load_model, permanent_reference
from geolip_experiments.tracking.store import open_store
from geolip_experiments.trained import TrainedModel


@dataclass(frozen=True)
class Setup:
    config: Config
    """With nothing that depends on the working directory, or on who holds an alias."""
    data: Dataset
    task: Task
    pretrained: TrainedModel | None
    tags: dict[str, str]
    """For every run that trains on this data."""

    @classmethod
    def load(cls, config: Config) -> Self:
        config, pretrained = _pinned(config), None
        if config.train.init_from:
            with open_store() as store:
                reference = permanent_reference(store, config.train.init_from)
                pretrained = load_model(store, reference)
            config = build(flatten(config, sweep=True), {"train.init_from": reference})
            pretrained.check_initialises(config)
        data = load_data(config, Home().datasets)
        task = make_task(config, data.info)
        say(f"{config.task if ':' in config.task else config.data.source}: {data.describe()}")
        assert data.val
        facts = {
            tags.METRIC: task.metric,
            tags.GOAL: "max" if task.maximize else "min",
            tags.DATA: data.fingerprint(),
            tags.VAL_DATA: data.val.fingerprint(),
        }
        return cls(config, data, task, pretrained, facts)


def _pinned(config: Config) -> Config:
    flat = flatten(config, sweep=True)
    for key in ("data.source", "data.encoder", "data.fasta"):
        if flat[key] not in (None, *BUILT_IN) and (path := Path(flat[key]).expanduser()).exists():
            flat[key] = str(path.resolve())
    return build(flat)
