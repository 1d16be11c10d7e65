"""The dotted keys of a config, with their types."""

import dataclasses
import types
import typing
from functools import cache
from typing import Any

from pydantic.fields import FieldInfo

from geolip_experiments.errors import UserError, did_you_mean
from geolip_experiments.schema.section import Role, Section
from geolip_experiments.schema.tree import Config

SECTIONS = {
    name
    for name, field in Config.model_fields.items()
    if isinstance(field.default, Section) or dataclasses.is_dataclass(field.default)
}
MAPS = ("tags", "sweep.space", "data.columns")  # their own keys are the user's, and may hold dots
TASK_SECTIONS = ("data.", "predict.", "options.")


class Keys:
    """The keys of one task's config or, for `Config` itself, those that all tasks share."""

    def __init__(self, schema: type[Config]) -> None:
        self.schema = schema
        self.fields: dict[str, FieldInfo] = {}
        for name, field in schema.model_fields.items():
            if name in SECTIONS:
                self.fields |= {f"{name}.{k}": v for k, v in _fields(field.annotation).items()}
            else:
                self.fields[name] = field

    def accepts(self, key: str, kind: type) -> bool:
        """Whether the setting `key` takes values of the type `kind`."""
        hint = self.fields[key].annotation if key in self.fields else None
        union = typing.get_origin(hint) in (typing.Union, types.UnionType)
        return hint is kind or (union and kind in typing.get_args(hint))

    def having(self, role: Role) -> list[str]:
        return [key for key, field in self.fields.items() if role in field.metadata]

    def undecided(self, key: str) -> bool:
        """Whether only a task could say what `key` is, and none has been asked."""
        return self.schema is Config and key.startswith(TASK_SECTIONS) and key not in self.fields

    def check(self, key: str, where: str = "") -> None:
        if key in self.fields or self.undecided(key):
            return
        name = key.rpartition(".")[2].lower()
        namesakes = [known for known in self.fields if known.rpartition(".")[2] == name]
        hint = did_you_mean(namesakes[0] if namesakes else key, [*self.fields, *SECTIONS])
        if key.startswith("options."):
            own = ", ".join(known for known in self.fields if known.startswith("options."))
            hint = f" The task has {own or 'none: it declares them in a subclass of lab.Options'}."
        raise UserError(f"Unknown key {key}{where}.{hint}")


keys_of = cache(Keys)


def _fields(section: Any) -> dict[str, FieldInfo]:
    if issubclass(section, Section):
        return section.model_fields
    hints = typing.get_type_hints(section)
    return {name: FieldInfo.from_annotation(hint) for name, hint in hints.items()}
