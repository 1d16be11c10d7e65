"""A config that knows its task."""

from functools import cache
from typing import Any

from pydantic import create_model

from geolip_experiments.config import BUILT_IN_TASKS, Config, Options, Role
from geolip_experiments.errors import UserError
from geolip_experiments.tasks._interface import Task
from geolip_experiments.tasks._lookup import task_class


@cache
def schema_of(task: type[Task]) -> type[Config]:
    """The config with the task's settings. It also takes the `data.*` and `predict.*` keys of every
    built-in task, since stored configs spell them all out, and users' tasks may read them."""
    tasks = [task, *map(task_class, BUILT_IN_TASKS)]
    sections: dict[str, Any] = {
        "data": _joined("data", [each.Data for each in tasks]),
        "predict": _joined("predict", [each.Predict for each in tasks]),
        "options": _joined("options", [task.Options]),
    }
    return create_model("TaskConfig", __base__=Config, **sections)


def check_config(task: type[Task], config: Config) -> None:
    """Refuse shared settings that this task cannot follow."""
    model = config.model
    if model.architecture not in task.architectures:
        raise UserError(
            f"model.architecture is {' or '.join(task.architectures)} for the task {config.task}, "
            f"not {model.architecture}."
        )
    noisy = model.dropout and model.n_layers > 1 and model.architecture != "conv"
    own = getattr(task.Data, "model_fields", {})
    augmented = any(getattr(config.data, key) for key in own if Role.AUGMENTS in own[key].metadata)
    if config.loss.contrastive and not (noisy or augmented):
        raise UserError(
            "loss.contrastive needs two different views: set an augmentation, or use "
            "model.dropout in a transformer of two layers or more"
        )


def _joined(name: str, declared: list[Any]) -> type:
    parts = [each for each in declared if isinstance(each, type) and issubclass(each, Options)]
    bases = [a for a in dict.fromkeys(parts) if not any(a in b.__mro__[1:] for b in parts)]
    return type(name, (*bases, type(Config.model_fields[name].default)), {})
