"""The dotted keys of the config, with their types."""

import dataclasses
import typing
from typing import Any

from pydantic import BaseModel

from geolip_experiments.config.schema import Config
from geolip_experiments.errors import UserError, did_you_mean


def _leaves(section: type, prefix: str = "") -> dict[str, Any]:
    if issubclass(section, BaseModel):
        hints = {name: field.annotation for name, field in section.model_fields.items()}
    else:
        hints = typing.get_type_hints(section)
    leaves: dict[str, Any] = {}
    for name, hint in hints.items():
        if dataclasses.is_dataclass(hint) or hasattr(hint, "model_fields"):
            leaves |= _leaves(typing.cast(type, hint), f"{prefix}{name}.")
        else:
            leaves[prefix + name] = hint
    return leaves


KEYS = _leaves(Config)
SECTIONS = {key.partition(".")[0] for key in KEYS if "." in key}
MAPS = ("tags", "sweep.space")  # their own keys are the user's, and may hold dots


def accepts(key: str, kind: type) -> bool:
    """Whether the setting `key` takes values of the type `kind`."""
    hint = KEYS.get(key)
    return hint is kind or (typing.get_origin(hint) is not dict and kind in typing.get_args(hint))


def bounded_type(key: str) -> Any:
    """The key's type, with the bounds that its field declares."""
    section, _, name = key.rpartition(".")
    owner = Config.model_fields[section].annotation if section else Config
    field = getattr(owner, "model_fields", {}).get(name)
    return field.rebuild_annotation() if field else KEYS[key]


def check_key(key: str, where: str = "") -> None:
    if key in KEYS:
        return
    name = key.rpartition(".")[2].lower()
    namesakes = [known for known in KEYS if known.rpartition(".")[2] == name]
    hint = did_you_mean(namesakes[0] if namesakes else key, [*KEYS, *SECTIONS])
    raise UserError(f"Unknown key {key}{where}.{hint}")
