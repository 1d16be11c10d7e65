"""From a config to its task and its data."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from geolip_data import DataError, Dataset
from geolip_data.core import Fold, History
from geolip_data.memory import save_data, stored_data
from geolip_data.reading import reading_by
from geolip_experiments.device import release_device
from geolip_experiments.errors import UserError
from geolip_experiments.home import Home
from geolip_experiments.machine import require_supported_platform
from geolip_experiments.migrations.reading import rules_of
from geolip_experiments.schema import Config
from geolip_experiments.tasks._interface import Task
from geolip_experiments.tasks._lookup import task_class
from geolip_experiments.tasks._schema import checked
from geolip_experiments.tasks._torch_data import as_dataset

STORED = "stored:"  # and a fingerprint: the `data.source` of frames and arrays


def make_task(config: Config, info: dict[str, Any]) -> Task:
    return task_class(config := checked(config))(config, info)


def load_data(
    config: Config,
    cache: Path,
    like: dict[str, Any] | None = None,
    history: History | None = None,
    *,
    preview: bool = False,
) -> Dataset:
    require_supported_platform()
    config, source, history = checked(config), config.data.source, history or History()
    with as_user_error():
        uncut = {"val_fraction": 0} if config.data.folds and not config.data.refit else {}
        data = config.data.model_copy(update={"source": locate(source), **uncut})
    task, config = task_class(config), config.model_copy(update={"data": data})
    cuts: dict[str, Any] = {} if like or preview else {"folds": data.folds, "refit": data.refit}
    reading = partial(rules_of(config.data.reader, history), history=history, **cuts)
    try:
        with reading_by(reading):
            loaded = task.preview(config, cache) if preview else task.load(config, cache, like)
        loaded = as_dataset(loaded, config)
        rule = reading(split_seed=data.split_seed)
        loaded = loaded if preview else loaded.identified(rule, history)
        if rule.refit and loaded.val:
            loaded = replace(
                task.refit(replace(loaded.joined(), test=None), cache), test=loaded.test
            )
        return _with_folds(task, loaded, rule.folds_of(loaded), cache)
    except DataError as error:  # which names a file that the user of data= has never seen
        copy = f" (That is the store's copy of data=, read for the task {config.task}.)"
        raise UserError(f"{error}{copy if source.startswith(STORED) else ''}") from None
    finally:
        if getattr(data, "encoder", None):  # or a sweep's driver would keep its memory
            release_device()


def _with_folds(task: type[Task], data: Dataset, places: Sequence[Fold], cache: Path) -> Dataset:
    """A loader whose tensors have several rows in one has cut its own folds."""
    if not places:
        return data
    assert data.train and data.identity
    bare = replace(data, val=None, test=None, folds=(), cells={})
    parts = [(fold.train, fold.val) for fold in data.folds] or [
        (data.train.take(torch.as_tensor(train)), data.train.take(torch.as_tensor(val)))
        for train, val in places
    ]
    folds = (replace(task.refit(replace(bare, train=t), cache), val=val) for t, val in parts)
    return replace(data, folds=tuple(folds), identity=replace(data.identity, folds=places))


def store_data(data: Any) -> str:
    """The `data.source` for a name or a path, or for frames and arrays, which the store keeps."""
    if isinstance(data, str | Path):
        try:
            Path(data).exists()
        except OSError as error:
            raise UserError(
                f"data= takes a string for a path, and {str(data)!r:.60} cannot be one: "
                f"{error.strerror}. Put a text in a list."
            ) from None
        return str(data)
    with as_user_error():
        name = save_data(data, Home().data)
    Home().claim(name).touch()
    return STORED + name


def locate(source: str) -> str:
    """The name or path that a task reads for `source`."""
    if not source.startswith(STORED):
        return source
    return str(stored_data(Home().data, source.removeprefix(STORED)))


@contextmanager
def as_user_error() -> Iterator[None]:
    try:
        yield
    except DataError as error:
        raise UserError(str(error)) from None
