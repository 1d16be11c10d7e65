"""From a task's name to its class, wherever that is kept."""

import sys
from hashlib import sha256
from importlib import import_module
from pathlib import Path
from types import ModuleType

from geolip_experiments.capture import NotCapturable, capture
from geolip_experiments.errors import UserError
from geolip_experiments.files import write_atomically
from geolip_experiments.home import Home
from geolip_experiments.tasks._interface import Task

CAPTURED = "geolip_task_"  # and a hash of its source: the module of a script's or notebook's task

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


def kept_task(name: str) -> str:
    """The name of the store's copy of a script's or a notebook's task, which any process finds."""
    if not name.startswith("__main__:"):
        return name
    task = task_class(name)
    try:
        source = capture(task)
    except NotCapturable as error:
        raise UserError(f"No other process could load the task {task.__name__}. {error}") from None
    module = CAPTURED + sha256(source.encode()).hexdigest()[:12]
    write_atomically(Home().tasks / f"{module}.py", source.encode())
    return f"{module}:{task.__name__}"


def captured_source(name: str) -> str | None:
    """The source of a task's module, if `kept_task` made it."""
    if not (module := name.partition(":")[0]).startswith(CAPTURED):
        return None
    if module not in _sources and (path := Home().tasks / f"{module}.py").is_file():
        _sources[module] = path.read_text(encoding="utf-8")
    return _sources.get(module)


def receive_source(name: str, source: str | None) -> None:
    if source:
        _sources[name.partition(":")[0]] = source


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
