"""From layers of raw settings to a checked `Config`, and back to dotted keys."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from hashlib import sha256
from typing import Any

from pydantic import ValidationError

from geolip_experiments.errors import UserError, did_you_mean
from geolip_experiments.files import check_format
from geolip_experiments.migrations.configs import migrated
from geolip_experiments.schema.keys import MAPS, SECTIONS, TASK_SECTIONS, Keys, keys_of
from geolip_experiments.schema.references import names_a_class
from geolip_experiments.schema.search import Range
from geolip_experiments.schema.task_names import BUILT_IN_TASKS, TASK_FORMS
from geolip_experiments.schema.tree import CLASS_MAPS, FORMAT, Config
from geolip_model.config import MODERN

# Said in the place of a regular expression.
_FORMS = {
    "sweep.time": "a duration such as 90s, 1h30m or 7d",
    "task": TASK_FORMS,
    "train.device": "auto, cpu, cuda, cuda:N or mps",
    "train.metric": "a validation metric such as val/loss",
}


def read(*layers: Mapping[str, Any]) -> Config:
    """Merge and check layers. The task is not imported, so its own keys are taken as they are."""
    return validate(keys_of(Config), layers)


def flatten(config: Config, *, sweep: bool = False) -> dict[str, Any]:
    """Every setting by dotted key. One that names a user's class is there only if it is set."""
    flat = dict(dotted(config.model_dump(mode="json", exclude=None if sweep else {"sweep"})))
    if not config.code:
        del flat["code"]
    if sweep:
        space = config.sweep.space.items()
        flat["sweep.space"] = {key: span.model_dump(exclude_defaults=True) for key, span in space}
    return flat


def outline(config: Config, *, sweep: bool = False) -> dict[str, Any]:
    """`flatten` for people, with a short digest for each file of code."""
    flat = flatten(config, sweep=sweep)
    files = flat.pop("code", {}).items()
    return flat | {
        f"code.{path}": sha256(ascii(text).encode()).hexdigest()[:8] for path, text in files
    }


def differences(old: Config, new: Config) -> dict[str, tuple[Any, Any]]:
    """The old and new value of each setting that differs, and of each range and file."""
    before, after = (
        outline(config, sweep=True)
        | {"sweep.space": None}
        | {f"sweep.space.{key}": span for key, span in config.sweep.space.items()}
        for config in (old, new)
    )
    pairs = {key: (before.get(key), after.get(key)) for key in before | after}
    return {key: pair for key, pair in pairs.items() if pair[0] != pair[1]}


def dotted(layer: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """A layer's settings by dotted key. `model.preset` is spelled out first, so that others win."""
    settings = list(_dotted(layer))
    for key, value in settings:
        if key == "model.preset" and value != "modern":
            raise UserError(f"model.preset can only be modern, not {value!r}.")
        if key == "model.preset":
            yield from ((f"model.{name}", setting) for name, setting in MODERN.items())
    for key, value in settings:
        if key in CLASS_MAPS and isinstance(value, Mapping):
            yield from ((f"{key}.{name}", reference) for name, reference in value.items())
        elif key != "model.preset":
            yield key, value


def _dotted(layer: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for key, value in layer.items():
        if key not in SECTIONS:
            yield str(key), value
        elif isinstance(value, Mapping):
            yield from ((f"{key}.{name}", inner) for name, inner in value.items())
        elif value is not None:
            raise UserError(f"{key} is a section, not a setting. Set its keys, as {key}.KEY=VALUE.")


def validate(keys: Keys, layers: Sequence[Mapping[str, Any]]) -> Config:
    flat: dict[str, Any] = {}
    for layer in layers:
        if isinstance(layer.get("format"), int):
            check_format("The config", layer["format"], FORMAT)
        settings = migrated(dict(dotted(layer)))
        for key, value in settings.items():
            _assign(keys, flat, key, _as_written(keys, key, value))

    if flat.get("format") == 1:
        flat["format"] = FORMAT
    tree: dict[str, Any] = {section.rstrip("."): {} for section in TASK_SECTIONS}
    for key, value in flat.items():
        section, dot, name = key.partition(".")
        owner = tree.setdefault(section, {}) if dot else tree
        owner[name or key] = _as_json(key, _spelled_out(key, value))
    try:
        # Strict, so that `true` is no number. As JSON, so that mappings may fill dataclasses.
        return keys.schema.model_validate_json(json.dumps(tree), strict=True)
    except ValidationError as error:
        problems = dict(_explain(keys, problem) for problem in error.errors())
        raise UserError("\n".join(problems.values())) from None


def _as_written(keys: Keys, key: str, value: Any) -> Any:
    """A number where text is meant, such as the name `007` or the column `2024`."""
    if key == "tags" and isinstance(value, Mapping):
        return {_text(name): _as_written(keys, "tags.", tag) for name, tag in value.items()}
    if isinstance(value, bool) or not isinstance(value, int | float):
        return value
    if key.startswith("tags."):
        return value if _text(value) == str(value) else _text(value)
    takes_numbers = keys.accepts(key, int) or keys.accepts(key, float)
    return _text(value) if keys.accepts(key, str) and not takes_numbers else value


def _text(value: Any) -> str:
    return getattr(value, "written", str(value))


def _assign(keys: Keys, flat: dict[str, Any], key: str, value: Any) -> None:
    for name in MAPS:
        if key.startswith(f"{name}."):
            keys.check(name)
            entries = _spelled_out(name, flat.get(name))
            if not isinstance(entries, Mapping):
                raise UserError(f"{name} should be a mapping, not {entries!r}.")
            entries = {**entries, key.removeprefix(f"{name}."): value}
            flat[name] = {entry: kept for entry, kept in entries.items() if kept is not None}
            return
    keys.check(key)
    if key == "data.source" and not isinstance(value, str | os.PathLike | int | float | None):
        raise UserError(
            f"data.source is a name or a path, and not a {type(value).__name__}. From Python, pass "
            "frames and arrays as data=, as in lab.train(CONFIG, data=(X, y))."
        )
    if key == "tags" and isinstance(value, Mapping):
        value = {**(flat.get(key) or {}), **value}
    flat[key] = value


def _spelled_out(key: str, value: Any) -> Any:
    """Expand shorthand: a list is a range's choices, and a lone condition is a list of one."""
    if key in MAPS and value is None:
        return {}
    if key == "data.ignore_columns" and isinstance(value, str | int):
        return [name.strip() for name in str(value).split(",")]
    if key == "data.columns" and isinstance(value, Mapping):
        return {_text(name): kind for name, kind in value.items()}
    if key in ("sweep.start", "sweep.ablate") and isinstance(value, list):
        return [dict(dotted(start)) if isinstance(start, Mapping) else start for start in value]
    if key != "sweep.space" or not isinstance(value, Mapping):
        return value
    space: dict[str, Any] = {}
    for name, span in value.items():
        if name in (*SECTIONS, *CLASS_MAPS) and isinstance(span, Mapping):
            space |= _spelled_out(key, {f"{name}.{inner}": each for inner, each in span.items()})
            continue
        span = dict(span) if isinstance(span, Mapping) else {"choices": _listed(span)}
        if isinstance(span.get("when"), Mapping):
            span["when"] = {other: _listed(values) for other, values in span["when"].items()}
        space[name] = span
    return space


def _listed(value: Any) -> list[Any]:
    value = value.tolist() if hasattr(value, "tolist") else value
    return list(value) if isinstance(value, list | tuple | range) else [value]


def _as_json(key: str, value: Any) -> Any:
    """A notebook also passes NumPy values, paths and a task's class."""

    def plain(item: Any) -> Any:
        if isinstance(item, type):
            return f"{item.__module__}:{item.__name__}"
        if isinstance(item, range):
            return list(item)
        return item.tolist() if hasattr(item, "tolist") else str(item)

    try:
        return json.loads(json.dumps(value, default=plain))
    except (TypeError, ValueError, RecursionError) as error:
        raise UserError(f"{key} cannot be a setting: {error}.") from None


def _explain(keys: Keys, problem: Any) -> tuple[str, str]:
    """The key that pydantic objects to, and a sentence about it."""
    path = [str(part) for part in problem["loc"] if part not in ("bool", "int", "float", "str")]
    key, message = ".".join(path), problem["msg"].removeprefix("Value error, ")
    if names_a_class(key) and path[-1] != "[key]":
        return key, f"{key} names a class as MODULE:CLASS, not {problem['input']!r}."
    if key in _FORMS:
        hint = did_you_mean(str(problem["input"]), BUILT_IN_TASKS) if key == "task" else ""
        return key, f"{key} is {_FORMS[key]}, not {problem['input']!r}.{hint}"
    if not key:
        return key, message
    if problem["type"] == "value_error":
        named = f"{key}.{message.split()[0]}" in keys.fields
        return key, f"{key}{'.' if named else ': '}{message}"
    if problem["type"] == "missing":
        return key, f"{key} has no default, so it must be set."
    if problem["type"] == "extra_forbidden":
        return key, f"Unknown key {key}. A range takes {', '.join(Range.model_fields)}."
    return key, f"{key}: {message[0].lower()}{message[1:]}, not {problem['input']!r}"
