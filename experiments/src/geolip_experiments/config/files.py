"""Presets, YAML files and `key=value` overrides, as layers for `build`."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from importlib import resources
from pathlib import Path
from typing import Any

from geolip_experiments.config.building import build, changed, keys_for
from geolip_experiments.errors import UserError, did_you_mean, redact
from geolip_experiments.schema.keys import Keys, keys_of
from geolip_experiments.schema.syntax import MAX_BYTES, parse, to_yaml
from geolip_experiments.schema.tree import Config
from geolip_experiments.schema.validation import dotted

Overrides = Mapping[str, Any] | Sequence[str]

_PRESETS = resources.files("geolip_experiments") / "presets"


class _Preset(dict[str, Any]):
    """A layer that comes from one of our presets."""


def preset_names() -> list[str]:
    return sorted(file.name.removesuffix(".yaml") for file in _PRESETS.iterdir())


def preset_text(name: str) -> str:
    if name not in preset_names():
        raise UserError(
            f"There is no preset or file named {name}.{did_you_mean(name, preset_names())} "
            f"The presets are {', '.join(preset_names())}."
        )
    return (_PRESETS / f"{name}.yaml").read_text(encoding="utf-8")


def load_config(source: str | Path | Mapping[str, Any] | Config, *overrides: Overrides) -> Config:
    """A preset, a YAML file, a dict or a stored config, with each set of overrides applied."""
    if isinstance(source, Config):
        layers = [source.model_dump(mode="json")]
    elif isinstance(source, Mapping):
        layers = _extended(dict(source), "The config", Path(), ())
    else:
        layers = [{"name": Path(source).stem or None}, *_layers(str(source), Path(), ())]

    if experiment := os.environ.get("MLFLOW_EXPERIMENT_NAME"):
        layers.insert(0, {"experiment": experiment})

    def overrides_as(keys: Keys) -> Iterator[Mapping[str, Any]]:
        for each in overrides:
            # A value given by hand is meant to hold, so the file's range for that key is dropped.
            yield {f"sweep.space.{key}": None for key in overridden(each)}
            yield from _given(each, keys)

    keys = keys_for(*layers, *overrides_as(keys_of(Config)))
    for layer in layers:  # what a preset says of its own task's data does not bind another task
        if isinstance(layer, _Preset):
            layer["data"] = {
                k: v for k, v in layer.get("data", {}).items() if f"data.{k}" in keys.fields
            }
    if isinstance(source, Config):
        return changed(source, *layers, *overrides_as(keys))
    return build(*layers, *overrides_as(keys))


def overridden(overrides: Overrides) -> dict[str, Any]:
    """The values by dotted key, before any is checked."""
    return dict(item for layer in _given(overrides, keys_of(Config)) for item in dotted(layer))


def dump(config: Config, *, sweep: bool = False) -> str:
    """YAML with every setting spelled out, which means the same whatever the defaults become.
    Passwords are hidden, but in code, which must stay as it is to be run again."""
    settings = config.model_dump(mode="json", exclude={"code"} if sweep else {"code", "sweep"})
    return redact(to_yaml(settings)) + (to_yaml({"code": config.code}) if config.code else "")


def _layers(source: str, folder: Path, chain: tuple[Path, ...]) -> list[dict[str, Any]]:
    """The layer in `source`, after all that it extends."""
    path = folder / Path(source).expanduser()
    text: str | bytes
    if source in preset_names() or not (path.exists() or path.suffix or "/" in source):
        text = preset_text(source)
    else:
        if path.resolve() in chain:
            raise UserError(f"{path} extends itself, through {chain[-1]}.")
        chain += (path.resolve(),)
        try:
            with path.open("rb") as file:
                text = file.read(MAX_BYTES + 1)
        except OSError as error:
            raise UserError(f"Cannot read the config {path}: {error.strerror}.") from None

    layer = parse(text, source)
    if not isinstance(layer, dict):
        raise UserError(f"{source} should hold settings, such as `extends: quickstart`.")
    return _extended(_Preset(layer) if isinstance(text, str) else layer, source, path.parent, chain)


def _extended(
    layer: dict[str, Any], source: str, folder: Path, chain: tuple[Path, ...]
) -> list[dict[str, Any]]:
    parent = layer.pop("extends", None)
    if parent is None:
        return [layer]
    if not isinstance(parent, str | Path):
        raise UserError(f"{source}: extends takes the name of one preset or file.")
    return [*_layers(str(parent), folder, chain), layer]


def _given(overrides: Overrides, keys: Keys) -> Sequence[Mapping[str, Any]]:
    if isinstance(overrides, Mapping):
        return [overrides]
    listed = isinstance(overrides, Iterable) and not (isinstance(overrides, str) and overrides)
    is_frame = hasattr(overrides, "columns")  # which pandas would iterate as its columns' names
    if not listed or is_frame or not all(isinstance(t, str) for t in overrides):
        raise UserError("Overrides are a dict, or a list of KEY=VALUE. Pass data as data=.")
    return [_parse_override(text, keys) for text in overrides]


def _parse_override(text: str, keys: Keys) -> dict[str, Any]:
    key, equals, value = (part.strip() for part in text.partition("="))
    if not equals or not value:
        raise UserError(f"An override is written KEY=VALUE, such as train.lr=1e-3, not {text!r}.")
    if value != "null" and (
        keys.accepts(key, str) or keys.undecided(key) or key.startswith("tags.")
    ):
        return {key: value}  # text stays text, even `2024` or `[draft]`
    return {key: parse(value, key)}
