"""From a task's name to its class."""

from importlib import import_module

from geolip_experiments.errors import UserError
from geolip_experiments.schema import Config
from geolip_experiments.tasks._interface import Task
from geolip_experiments.user_code.running import find_class


def built_in_task(name: str) -> type[Task]:
    return import_module(f"{__package__}.{name}").TASK


def task_class(config: Config) -> type[Task]:
    if ":" not in (name := config.task):
        return built_in_task(name)
    if not issubclass(found := find_class("task", name, config.code), Task):
        raise UserError(f"task: {name} is no subclass of Task.")
    missing = sorted(found.__abstractmethods__)
    if not hasattr(found, "columns"):
        missing.append("columns")
    if missing:
        raise UserError(f"task {name} does not define {', '.join(missing)}.")
    return found
