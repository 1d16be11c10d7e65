"""The rules that the sections of the config share."""

from enum import Enum, auto
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel, ConfigDict


class Section(BaseModel):
    """A group of settings, which cannot change and refuses unknown keys."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Options(Section):
    """The base of a task's own settings: typed fields with defaults, as in pydantic."""

    model_config = ConfigDict(protected_namespaces=())


class TaskSection(Section):
    """A section to which tasks add keys. Until the task is known, it takes any."""

    model_config = ConfigDict(extra="allow")

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...


class Role(Enum):
    """What the lab must know of a `data.*` key, given as `Annotated[TYPE, ROLE]`."""

    AUGMENTS = auto()
    """It acts on training batches alone, so a sweep may vary it."""
    PREPARES = auto()
    """It changes how rows are prepared and not which they are, so a sweep may vary it."""
    READS = auto()
    """It says how a file is read, so it may change for a trained model."""
    PATH = auto()
    """It may be a path, which is stored as an absolute one."""
