"""From a config to its task and its data, wherever each is kept."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from hashlib import sha256
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from geolip_data import DataError, Dataset
from geolip_data.core import cut_folds
from geolip_data.memory import save_data, stored_data
from geolip_experiments.capture import NotCapturable, capture
from geolip_experiments.config import Config, build, flatten, read
from geolip_experiments.console import say
from geolip_experiments.errors import UserError
from geolip_experiments.files import write_atomically
from geolip_experiments.home import Home
from geolip_experiments.machine import require_supported_platform
from geolip_experiments.tasks._interface import Task

CAPTURED = "geolip_task_"  # and a hash of its source: the module of a script's or notebook's task
STORED = "stored:"  # and a fingerprint: the `data.source` of frames and arrays

_sources: dict[str, str] = {}  # of captured modules, which a worker has no store to read from


def task_class(name: str) -> type[Task]:
    module, _, attribute = name.partition(":")
    if not attribute:
        return import_module(f"{__package__}.{module}").TASK
    if (here := str(Path.cwd())) not in sys.path:
        sys.path.append(here)
    try:
        found = getattr(_import(module), attribute, None)
    except ImportError as error:
        hint = ""
        if error.name == module and module.startswith(CAPTURED):
            hint = f" Its run has {module}.py among its artifacts: copy that to {Home().tasks}."
        raise UserError(f"task {name} cannot be imported from here: {error}.{hint}") from None
    if not (isinstance(found, type) and issubclass(found, Task)):
        raise UserError(
            f"task: {module} has no subclass of Task named {attribute} at its top level."
        )
    missing = sorted(found.__abstractmethods__)
    if not hasattr(found, "columns"):
        missing.append("columns")
    if missing:
        raise UserError(f"task {name} does not define {', '.join(missing)}.")
    return found


def make_task(config: Config, info: dict[str, Any]) -> Task:
    return task_class(config.task)(_checked(config), info)


def load_data(
    config: Config, cache: Path, like: dict[str, Any] | None = None, *, preview: bool = False
) -> Dataset:
    require_supported_platform()
    config, source = _checked(config), config.data.source
    with as_user_error():
        uncut = {"val_fraction": 0} if config.data.folds else {}
        data = config.data.model_copy(update={"source": locate(source, cache), **uncut})
    task, config = task_class(config.task), config.model_copy(update={"data": data})
    try:
        if preview:
            return task.preview(config, cache)
        loaded = task.load(config, cache, like)
        return _with_folds(task, config, loaded, cache) if data.folds and not like else loaded
    except DataError as error:  # which names a file that the user of data= has never seen
        copy = f" (That is the store's copy of data=, read for the task {config.task}.)"
        raise UserError(f"{error}{copy if source.startswith(STORED) else ''}") from None


def _with_folds(task: type[Task], config: Config, data: Dataset, cache: Path) -> Dataset:
    if config.data.group_column:
        raise UserError("data.folds cannot keep the groups of data.group_column apart. Unset one.")
    folds = cut_folds(data, config.data.folds or 0, config.data.split_seed)
    if config.train.init_from:
        say("If train.init_from has seen these rows, the folds' score is too good.", "yellow")
    unseen = (replace(task.refit(replace(f, val=None), cache), val=f.val) for f in folds)
    return replace(data, folds=tuple(unseen))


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
        return STORED + save_data(data, Home().datasets / "stored")


def locate(source: str, cache: Path) -> str:
    """The name or path that a task reads for `source`."""
    if not source.startswith(STORED):
        return source
    return str(stored_data(cache / "stored", source.removeprefix(STORED)))


def keep_task(config: Config) -> Config:
    """With a task from a script or a notebook copied to the store, where any process finds it."""
    if not config.task.startswith("__main__:"):
        return config
    task = task_class(config.task)
    try:
        source = capture(task)
    except NotCapturable as error:
        raise UserError(f"No other process could load the task {task.__name__}. {error}") from None
    module = CAPTURED + sha256(source.encode()).hexdigest()[:12]
    write_atomically(Home().tasks / f"{module}.py", source.encode())
    return build(flatten(config, sweep=True), {"task": f"{module}:{task.__name__}"})


def captured_source(name: str) -> str | None:
    """The source of a task's module, if `keep_task` made it."""
    if not (module := name.partition(":")[0]).startswith(CAPTURED):
        return None
    if module not in _sources and (path := Home().tasks / f"{module}.py").is_file():
        _sources[module] = path.read_text(encoding="utf-8")
    return _sources.get(module)


def receive_config(settings: Mapping[str, Any], source: str | None) -> Config:
    """In a worker. The task is imported later, where an error fails the trial with its reason."""
    if source:
        _sources[settings["task"].partition(":")[0]] = source
    return read(settings)


@contextmanager
def as_user_error() -> Iterator[None]:
    try:
        yield
    except DataError as error:
        raise UserError(str(error)) from None


def _checked(config: Config) -> Config:
    return build(flatten(config, sweep=True)) if type(config) is Config else config


def _import(name: str) -> ModuleType:
    if name not in sys.modules and (source := captured_source(name)):
        module = sys.modules[name] = ModuleType(name)
        module.__file__ = str(Home().tasks / f"{name}.py")
        try:
            exec(compile(source, module.__file__, "exec"), vars(module))
        except BaseException:
            del sys.modules[name]
            raise
    return import_module(name)
