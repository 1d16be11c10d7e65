"""A config that is checked against its task, with its sweep."""

import json
from collections.abc import Mapping
from typing import Any

from pydantic import TypeAdapter, ValidationError

from geolip_experiments.errors import UserError
from geolip_experiments.files import write_atomically
from geolip_experiments.home import Home
from geolip_experiments.migrations.configs import READER, as_begun
from geolip_experiments.schema.keys import Keys, keys_of
from geolip_experiments.schema.references import references
from geolip_experiments.schema.section import Role
from geolip_experiments.schema.tree import CLASS_MAPS, Config
from geolip_experiments.schema.validation import dotted, flatten, read
from geolip_experiments.user_code import trust
from geolip_experiments.user_code.capture import NotCapturable, capture
from geolip_experiments.user_code.files import CAPTURED
from geolip_experiments.user_code.running import find_class

MAX_VARIANTS = 16  # ways of preparing the data, which a sweep holds in memory together

# All trials of a sweep share their rows and their score, or their results could not be compared.
_SEARCHABLE = ("seed", "model.", "stem.", "loss.", "train.", "options.")
_FIXED = ("train.metric", "train.device", "train.workers", "train.init_from")


def build(*layers: Mapping[str, Any]) -> Config:
    """Merge layers, later over earlier, and check them. Keys may be nested or dotted."""
    read(*layers)  # most mistakes are found here, before the task imports torch
    from geolip_experiments.tasks import typed

    config = typed(*layers)
    _check_search(config)
    return config


def keys_for(*layers: Mapping[str, Any]) -> Keys:
    """The keys of the task and the other classes that these layers name."""
    loose = read(*layers)  # before the task imports torch
    from geolip_experiments.tasks import schema_for

    return keys_of(schema_for(loose))


def keep_code(config: Config) -> Config:
    """For a config that is about to train. A script's or a notebook's classes become modules in the
    store, so that they are copied as others are. The store remembers that the copy may run."""
    names = {}
    for key, reference in references(config):
        if reference.startswith("__main__:"):
            try:
                source = capture(found := find_class(key, reference, config.code))
            except NotCapturable as error:
                raise UserError(
                    f"No other process could load {key}={reference}: {error}."
                ) from None
            module = CAPTURED + trust.digest(source)[:12]
            names[reference] = f"{module}:{found.__name__}"
            write_atomically(Home().tasks / f"{module}.py", source.encode())
    config = build(_renamed(flatten(config, sweep=True), names))
    trust.remember(config.code)
    return config


def _renamed(value: Any, names: Mapping[str, str]) -> Any:
    if isinstance(value, dict):
        return {key: _renamed(each, names) for key, each in value.items()}
    if isinstance(value, list):
        return [_renamed(each, names) for each in value]
    return names.get(value, value) if isinstance(value, str) else value


def read_by(config: Config, begun: Config | None) -> Config:
    """With today's rules for reading data, or with those of the run that it resumes."""
    keys = keys_for({"task": config.task, "code": config.code}).fields
    return build(
        as_begun(flatten(config, sweep=True), begun.data.reader if begun else READER, keys)
    )


def override(config: Config, settings: Mapping[str, Any]) -> Config:
    """One run's config: `config` with `settings` applied, and without its sweep."""
    return changed(config, flatten(config), settings)


def changed(config: Config, *layers: Mapping[str, Any]) -> Config:
    """`build`, for layers that begin with `config`. A class's options leave with the class."""
    if references(config):
        kept = keys_for(*layers).fields
        lost = {f"options.{name}" for name in config.options.model_dump()} - kept.keys()
        layers = tuple({k: v for k, v in dotted(each) if k not in lost} for each in layers)
    return build(*layers)


def check_start(config: Config, start: Mapping[str, Any], where: str) -> None:
    """Refuse settings that a trial of this sweep could not have."""
    for key in start:
        _check_searchable(keys_of(type(config)), key, where)
    try:
        override(config, start)
    except UserError as error:
        raise UserError(f"{where} {start}: {error}") from None


def _check_search(config: Config) -> None:
    keys = keys_of(type(config))
    for start in config.sweep.start:
        check_start(config, start, "sweep.start")

    for change in config.sweep.ablate:
        for key, value in change.items():
            _check_searchable(keys, key, "sweep.ablate")
            _check_values(keys, key, [value], f"sweep.ablate {key}")

    earlier = set()
    for key, span in config.sweep.space.items():
        _check_searchable(keys, key, "sweep.space")
        if span.choices is None and not (keys.accepts(key, int) or keys.accepts(key, float)):
            raise UserError(f"sweep.space.{key} is not a number: give a list of choices.")
        continuous = span.choices is None and span.step is None and keys.accepts(key, float)
        if config.sweep.sampler == "grid" and (continuous or span.log):
            raise UserError(f"sweep.space.{key}: a grid needs choices, or a range in even steps.")
        bounds = [bound for bound in (span.low, span.high, span.step) if bound is not None]
        _check_values(keys, key, span.choices or bounds, f"sweep.space.{key}")
        for other, values in span.when.items():
            keys.check(other, f" in sweep.space.{key}.when")
            _check_values(keys, other, values, f"sweep.space.{key}.when")
            if other in config.sweep.space and other not in earlier:
                raise UserError(f"sweep.space.{key} depends on {other}: list {other} before it.")
        earlier.add(key)

    variants = 1
    for key in filter(config.sweep.space.__contains__, keys.having(Role.PREPARES)):
        span = config.sweep.space[key]
        steps = ((span.high or 0) - (span.low or 0)) // (span.step or 1)
        variants *= len(span.choices) if span.choices else int(steps) + 1
        if variants > MAX_VARIANTS:
            raise UserError(
                f"sweep.space.{key}: the data is prepared for each value, and in {MAX_VARIANTS} "
                "ways at most. Give a short list of choices."
            )


def _check_searchable(keys: Keys, key: str, where: str) -> None:
    if key == "model.preset":
        raise UserError(f"{where}: model.preset is several keys. Compare it in sweep.ablate.")
    keys.check(key, f" in {where}")
    free = keys.having(Role.AUGMENTS) + keys.having(Role.PREPARES)
    if (
        key.startswith(_FIXED)
        or key in CLASS_MAPS
        or not (key.startswith(_SEARCHABLE) or key in free)
    ):
        raise UserError(
            f"{where}: {key} cannot vary within a sweep, whose trials share their rows, score "
            "and resources. Run one sweep for each value."
        )


def _check_values(keys: Keys, key: str, values: list[Any], where: str) -> None:
    adapter = TypeAdapter[Any](keys.field(key).rebuild_annotation())
    for value in values:
        try:
            adapter.validate_json(json.dumps(value), strict=True)
        except ValidationError as error:
            reason = error.errors()[0]["msg"]
            raise UserError(f"{where}: {reason[0].lower()}{reason[1:]}, not {value!r}") from None
