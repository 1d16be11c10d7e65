"""A config that knows its task."""

import copyreg
from collections.abc import Mapping
from functools import cache
from typing import Any

from pydantic import create_model

from geolip_experiments.errors import UserError
from geolip_experiments.migrations.configs import READER, SHARED_KEYS
from geolip_experiments.schema import (
    Config,
    Options,
    Role,
    flatten,
    keys_of,
    modules_of,
    read,
    references,
    validate,
)
from geolip_experiments.tasks._interface import Task
from geolip_experiments.tasks._lookup import task_class
from geolip_experiments.user_code.files import collect
from geolip_experiments.user_code.running import find_class, receive


def typed(*layers: Mapping[str, Any]) -> Config:
    """Merge layers, later over earlier, and check them against their task. The user's files are
    read now, unless a layer has its own copy of them."""
    loose = read(*layers)
    code = collect(modules_of(loose), loose.code)
    loose = loose.model_copy(update={"code": code})
    config = validate(keys_of(schema_for(loose)), (*layers, {"code": code}))
    _check(task_class(config), config)
    return config


def checked(config: Config) -> Config:
    return typed(flatten(config, sweep=True)) if type(config) is Config else config


def schema_for(config: Config) -> type[Config]:
    task, is_stored = task_class(config), ":" in config.task and config.data.reader < READER
    classes = [task, *(find_class(*pair, config.code) for pair in references(config))]
    return _schema(task, _options_of(tuple(dict.fromkeys(classes))), is_stored)


@cache
def _options_of(classes: tuple[type, ...]) -> tuple[type[Options], ...]:
    """They share `options.*`, so two may declare one key only if they declare it alike."""
    found: dict[type[Options], None] = {}
    fields: dict[str, tuple[type, str]] = {}
    for each in classes:
        if isinstance(own := getattr(each, "Options", Options), type) and issubclass(own, Options):
            found[own] = None
        elif not issubclass(each, Task):
            raise UserError(f"The Options of {each.__name__} should subclass lab.Options.")
        for name, field in getattr(own, "model_fields", {}).items():
            first, declared = fields.setdefault(name, (each, repr(field)))
            if declared != repr(field):
                raise UserError(
                    f"{first.__name__} and {each.__name__} declare options.{name} differently. "
                    "Rename one of them."
                )
    bases = (own for own in found if not any(own in other.__mro__[1:] for other in found))
    return tuple(bases)


@cache
def _schema(task: type[Task], options: tuple[type[Options], ...], is_stored: bool) -> type[Config]:
    sections: dict[str, Any] = {}
    for name, own in (("data", task.Data), ("predict", task.Predict), ("options", Options)):
        bases = [own] if isinstance(own, type) and issubclass(own, Options) else [Options]
        bases = [*options] if name == "options" and options else bases
        earlier = SHARED_KEYS.get(name, {}) if is_stored else {}
        shared: Any = {k: (Any, v) for k, v in earlier.items() if k not in bases[0].model_fields}
        section = type(name, (*bases, type(Config.model_fields[name].default)), {})
        sections[name] = create_model(name, __base__=section, **shared) if shared else section
    schema = create_model("TaskConfig", __base__=Config, **sections)
    copyreg.pickle(schema, _sent)
    return schema


def _check(task: type[Task], config: Config) -> None:
    """Refuse shared settings that this task cannot follow."""
    model = config.model
    if model.architecture not in task.architectures:
        raise UserError(
            f"model.architecture is {' or '.join(task.architectures)} for the task {config.task}, "
            f"not {model.architecture}."
        )
    if model.reads_out and "readout" not in task.architectures:
        raise UserError(f"model.pooling is mean for the task {config.task}, not readout.")
    if config.loss.bridge and model.reads_out and model.architecture != "geometric":
        raise UserError("loss.bridge needs a patchwork, which the read-out does not have.")
    noisy = model.dropout and (
        model.reads_out or (model.n_layers > 1 and model.architecture != "conv")
    )
    own = getattr(task.Data, "model_fields", {})
    augmented = any(getattr(config.data, key) for key in own if Role.AUGMENTS in own[key].metadata)
    if config.loss.contrastive and not (noisy or augmented):
        raise UserError(
            "loss.contrastive needs two different views: set an augmentation, or use "
            "model.dropout in a transformer of two layers or more"
        )


def _sent(config: Config) -> tuple[Any, ...]:
    """For Ray. The schema is made at run time, and a worker may not have the task yet."""
    return _received, (flatten(config, sweep=True),)


def _received(settings: Mapping[str, Any]) -> Config:
    """The task is imported later, where an error fails the trial with its reason."""
    receive(modules_of(config := read(settings)), config.code)
    return config


copyreg.pickle(Config, _sent)
