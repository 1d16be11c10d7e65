"""From layers of raw settings to a checked `Config`, and back to dotted keys."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from pydantic import TypeAdapter, ValidationError

from geolip_experiments.config.keys import KEYS, MAPS, SECTIONS, accepts, bounded_type, check_key
from geolip_experiments.config.schema import FORMAT, Config
from geolip_experiments.config.search import Range
from geolip_experiments.errors import UserError
from geolip_experiments.files import check_format

# All trials of a sweep share one data set and one score, or their results could not be compared.
_SEARCHABLE = (
    "seed",
    "model.",
    "stem.",
    "loss.",
    "train.",
    "data.shift",
    "data.flip",
    "data.cutout",
    "data.drop_tokens",
)
_FIXED = ("train.metric", "train.device", "train.init_from")

# Said in the place of a regular expression.
_FORMS = {
    "sweep.time": "a duration such as 90s, 1h30m or 7d",
    "task": "images, text, language, sequences, protein or MODULE:CLASS",
    "train.device": "auto, cpu, cuda, cuda:N or mps",
    "train.metric": "a validation metric such as val/loss",
}


def build(*layers: Mapping[str, Any]) -> Config:
    """Merge layers, later over earlier. Keys may be nested or dotted."""
    flat: dict[str, Any] = {}
    for layer in layers:
        if isinstance(layer.get("format"), int):
            check_format("The config", layer["format"], FORMAT)
        for key, value in dotted(layer):
            _assign(flat, key, value)

    tree: dict[str, Any] = {}
    for key, value in flat.items():
        section, _, name = key.rpartition(".")
        (tree.setdefault(section, {}) if section else tree)[name] = _spelled_out(key, value)
    try:
        # Strict, so that `true` is no number. As JSON, so that mappings may fill dataclasses.
        config = Config.model_validate_json(json.dumps(tree, default=_plain), strict=True)
    except ValidationError as error:
        problems = dict(_explain(problem) for problem in error.errors())
        raise UserError("\n".join(problems.values())) from None
    _check_search(config)
    return config


def override(config: Config, settings: Mapping[str, Any]) -> Config:
    """One run's config: `config` with `settings` applied, and without its sweep."""
    return build(flatten(config), settings)


def flatten(config: Config, *, sweep: bool = False) -> dict[str, Any]:
    """Every setting by dotted key."""
    flat = dict(dotted(config.model_dump(mode="json", exclude=None if sweep else {"sweep"})))
    if sweep:
        space = config.sweep.space.items()
        flat["sweep.space"] = {key: span.model_dump(exclude_defaults=True) for key, span in space}
    return flat


def differences(old: Config, new: Config) -> dict[str, tuple[Any, Any]]:
    """The old and new value of each setting that differs, and of each range."""
    before, after = (
        flatten(config, sweep=True)
        | {"sweep.space": None}
        | {f"sweep.space.{key}": span for key, span in config.sweep.space.items()}
        for config in (old, new)
    )
    pairs = {key: (before.get(key), after.get(key)) for key in before | after}
    return {key: pair for key, pair in pairs.items() if pair[0] != pair[1]}


def dotted(layer: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for key, value in layer.items():
        if key not in SECTIONS:
            yield str(key), value
        elif isinstance(value, Mapping):
            yield from ((f"{key}.{name}", inner) for name, inner in value.items())
        elif value is not None:
            example = next(known for known in KEYS if known.startswith(f"{key}."))
            raise UserError(f"{key} is a section, not a setting. Set its keys, such as {example}.")


def _assign(flat: dict[str, Any], key: str, value: Any) -> None:
    for name in MAPS:
        if key.startswith(f"{name}."):
            entries = _spelled_out(name, flat.get(name))
            if not isinstance(entries, Mapping):
                raise UserError(f"{name} should be a mapping, not {entries!r}.")
            entries = {**entries, key.removeprefix(f"{name}."): value}
            flat[name] = {entry: kept for entry, kept in entries.items() if kept is not None}
            return
    check_key(key)
    if key == "tags" and isinstance(value, Mapping):
        value = {**(flat.get(key) or {}), **value}
    flat[key] = value


def _spelled_out(key: str, value: Any) -> Any:
    """Expand shorthand: a list is a range's choices, and a lone condition is a list of one."""
    if key in MAPS and value is None:
        return {}
    if key in ("sweep.start", "sweep.ablate") and isinstance(value, list):
        return [dict(dotted(start)) if isinstance(start, Mapping) else start for start in value]
    if key != "sweep.space" or not isinstance(value, Mapping):
        return value
    space: dict[str, Any] = {}
    for name, span in value.items():
        if name in SECTIONS and isinstance(span, Mapping):
            space |= _spelled_out(key, dict(dotted({name: span})))
            continue
        span = dict(span) if isinstance(span, Mapping) else {"choices": _listed(span)}
        if isinstance(span.get("when"), Mapping):
            span["when"] = {other: _listed(values) for other, values in span["when"].items()}
        space[name] = span
    return space


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _plain(value: Any) -> Any:
    """NumPy scalars and paths, as a notebook passes them."""
    return value.item() if hasattr(value, "item") else str(value)


def _explain(problem: Any) -> tuple[str, str]:
    """The key that pydantic objects to, and a sentence about it."""
    path = [str(part) for part in problem["loc"] if part not in ("bool", "int", "float", "str")]
    key, message = ".".join(path), problem["msg"].removeprefix("Value error, ")
    if key in _FORMS:
        return key, f"{key} is {_FORMS[key]}, not {problem['input']!r}"
    if not key:
        return key, message
    if problem["type"] == "value_error":
        named = f"{key}.{message.split()[0]}" in KEYS
        return key, f"{key}{'.' if named else ': '}{message}"
    if problem["type"] == "extra_forbidden":
        return key, f"Unknown key {key}. A range takes {', '.join(Range.model_fields)}."
    return key, f"{key}: {message[0].lower()}{message[1:]}, not {problem['input']!r}"


def _check_search(config: Config) -> None:
    for start in config.sweep.start:
        for key in start:
            _check_searchable(key, "sweep.start")
        try:
            override(config, start)
        except UserError as error:
            raise UserError(f"sweep.start {start}: {error}") from None

    for change in config.sweep.ablate:
        for key, value in change.items():
            _check_searchable(key, "sweep.ablate")
            _check_values(key, [value], f"sweep.ablate {key}")

    earlier = set()
    for key, span in config.sweep.space.items():
        _check_searchable(key, "sweep.space")
        if span.choices is None and not (accepts(key, int) or accepts(key, float)):
            raise UserError(f"sweep.space.{key} is not a number: give a list of choices.")
        continuous = span.choices is None and span.step is None and accepts(key, float)
        if config.sweep.sampler == "grid" and (continuous or span.log):
            raise UserError(f"sweep.space.{key}: a grid needs choices, or a range in even steps.")
        bounds = [bound for bound in (span.low, span.high, span.step) if bound is not None]
        _check_values(key, span.choices or bounds, f"sweep.space.{key}")
        for other, values in span.when.items():
            check_key(other, f" in sweep.space.{key}.when")
            _check_values(other, values, f"sweep.space.{key}.when")
            if other in config.sweep.space and other not in earlier:
                raise UserError(f"sweep.space.{key} depends on {other}: list {other} before it.")
        earlier.add(key)


def _check_searchable(key: str, where: str) -> None:
    check_key(key, f" in {where}")
    if key in _FIXED or not key.startswith(_SEARCHABLE):
        raise UserError(
            f"{where}: {key} cannot vary within a sweep, whose trials share their data, score "
            "and resources. Run one sweep for each value."
        )


def _check_values(key: str, values: list[Any], where: str) -> None:
    for value in values:
        try:
            TypeAdapter(bounded_type(key)).validate_python(value, strict=True)
        except ValidationError as error:
            reason = error.errors()[0]["msg"]
            raise UserError(f"{where}: {reason[0].lower()}{reason[1:]}, not {value!r}") from None
