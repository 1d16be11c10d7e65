"""The dotted keys of a config, with their types."""

import dataclasses
import types
import typing
from functools import cache
from typing import Any

from pydantic.fields import FieldInfo

from geolip_experiments.errors import UserError, did_you_mean
from geolip_experiments.schema.references import names_a_class
from geolip_experiments.schema.section import Role, Section
from geolip_experiments.schema.tree import CLASS_MAPS, Config, Reference

SECTIONS = {
    name
    for name, field in Config.model_fields.items()
    if isinstance(field.default, Section) or dataclasses.is_dataclass(field.default)
}
# Their own keys are the user's, and may hold dots.
MAPS = ("tags", "sweep.space", "data.columns", "code", *CLASS_MAPS)
_CLASS = FieldInfo.from_annotation(typing.cast(Any, Reference | None))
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

    def field(self, key: str) -> FieldInfo:
        return _CLASS if names_a_class(key) else self.fields[key]

    def accepts(self, key: str, kind: type) -> bool:
        """Whether the setting `key` takes values of the type `kind`."""
        if names_a_class(key):
            return kind is str
        hint = self.fields[key].annotation if key in self.fields else None
        union = typing.get_origin(hint) in (typing.Union, types.UnionType)
        return hint is kind or (union and kind in typing.get_args(hint))

    def having(self, role: Role) -> list[str]:
        return [key for key, field in self.fields.items() if role in field.metadata]

    def undecided(self, key: str) -> bool:
        """Whether only a task could say what `key` is, and none has been asked."""
        return self.schema is Config and key.startswith(TASK_SECTIONS) and key not in self.fields

    def check(self, key: str, where: str = "") -> None:
        if key in self.fields or self.undecided(key) or names_a_class(key):
            return
        name = key.rpartition(".")[2].lower()
        namesakes = [known for known in self.fields if known.rpartition(".")[2] == name]
        hint = did_you_mean(namesakes[0] if namesakes else key, [*self.fields, *SECTIONS])
        if key.startswith("options."):
            own = ", ".join(known for known in self.fields if known.startswith("options."))
            hint = f" The options are {own or 'none: a class declares them with lab.Options'}."
        raise UserError(f"Unknown key {key}{where}.{hint}")


keys_of = cache(Keys)


def _fields(section: Any) -> dict[str, FieldInfo]:
    if issubclass(section, Section):
        return section.model_fields
    hints = typing.get_type_hints(section, include_extras=True)
    return {name: FieldInfo.from_annotation(hint) for name, hint in hints.items()}
