"""The settings by which every kind of labelled data is read."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from geolip_data.core.errors import DataError


@dataclass(frozen=True, kw_only=True)
class Reading:
    """Each field is the config key `data.NAME`, but for `like`, a trained model's `info`."""

    val_fraction: float = 0.1
    test_fraction: float = 0.1
    split_seed: int = 0
    limit: int | None = None
    label_column: str | None = None
    split_column: str | None = None
    group_column: str | None = None
    separator: str | None = None
    header: int | None = None
    missing_labels: Sequence[str | int] | None = None
    target: Literal["class", "number"] | None = None
    reader: int = 2
    like: dict[str, Any] | None = None

    def __post_init__(self) -> None:
        for name, fraction in self.fractions.items():
            if not 0 <= fraction < 1:
                raise DataError(
                    f"data.{name}_fraction must be at least 0 and below 1, but is {fraction}."
                )
        if self.val_fraction + self.test_fraction >= 1:
            raise DataError("data.val_fraction and data.test_fraction must add up to less than 1.")
        if self.limit is not None and self.limit < 1:
            raise DataError(f"data.limit must be at least 1, but is {self.limit}.")

    @property
    def fractions(self) -> dict[str, float]:
        """In the order in which splits are cut."""
        return {"test": self.test_fraction, "val": self.val_fraction}

    def is_whole(self, source: str | Path) -> bool:
        """Whether a source of one file is all the data, whatever split a word in its name gives."""
        return self.like is None or self.like.get("whole") == Path(source).name

    def is_given(self, key: str) -> bool:
        """Whether the setting `key` was given for this source, and not for a model's training."""
        return self.like is None or f"data.{key}" in self.like.get("overridden", ())

    def remembered(self, role: str) -> str | None:
        """The name of the column that a model read for the setting `role`."""
        return None if self.is_given(role) else (self.like or {}).get("source_table", {}).get(role)

    def hints(self, *usual: str | None) -> set[str]:
        """Names by which a header is known."""
        known = (self.like or {}).get("source_table", {}).get("columns", ())
        names = (*usual, *known, self.label_column, self.split_column, self.group_column)
        return {name.lower() for name in names if name and not name.isdecimal()}
