"""A file's columns, as text or as numbers."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from geolip_data.core.errors import DataError, listing
from geolip_data.core.labels import NO_NUMBER

SUFFIXES = (".csv", ".tsv", ".txt", ".tab", ".jsonl", ".ndjson", ".json", ".parquet", ".xlsx")


@dataclass
class Table:
    """Columns, with the line on which each row starts, or its row from 0 in a binary file."""

    path: Path
    names: list[str]
    """Numbers from 1, if the file has no header."""
    columns: Sequence[Any]
    """Lists or polars Series."""
    lines: np.ndarray
    notes: tuple[str, ...] = ()
    unit: str = "line"
    typed: bool = True
    """Whether its format has a null, so that `NA` is text like any other."""
    declared: Mapping[str, list[str]] = field(default_factory=dict)
    """The class names that the file gives for a column of integers."""

    def __len__(self) -> int:
        return len(self.lines)

    def where(self, row: int) -> str:
        return f"{self.path}, {self.unit} {self.lines[row]}"

    def find(self, key: str, given: str | None, usual: Sequence[str] = ()) -> int | None:
        """The column that the setting `key` names or numbers, or else one with a usual name."""
        names = [name.lower() for name in self.names]
        for wanted in usual if given is None else [given.strip().lower()]:
            if names.count(wanted) > 1:
                raise DataError(
                    f"{self.path} has two columns named {wanted}. Set {key} to a number."
                )
            if wanted in names:
                return names.index(wanted)
        if given is None:
            return None
        if given.isdecimal() and 1 <= int(given) <= len(names):
            return int(given) - 1
        raise DataError(
            f"{key} is {given!r}, but the columns of {self.path} are {listing(self.names)}."
        )

    def text(self, index: int) -> list[str]:
        cells = self.columns[index]
        return list(map(as_cell, cells if isinstance(cells, list) else cells.to_list()))

    def numbers(self, index: int) -> list[float | None]:
        """With a decimal point or a decimal comma, but not both. None where a value is missing."""
        cells = [cell.replace("−", "-") for cell in self.text(index)]
        commas = [row for row, cell in enumerate(cells) if "," in cell]
        grouped = all(re.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}", cells[row]) for row in commas)
        if commas and (grouped or any("." in cell for cell in cells)):
            raise DataError(
                f"{self.where(commas[0])}: the comma in {cells[commas[0]]} could mark decimals or "
                "thousands. Save the column with one decimal mark, and no grouping."
            )
        return [self._number(row, cell, index) for row, cell in enumerate(cells)]

    def _number(self, row: int, cell: str, index: int) -> float | None:
        if cell.lower() in NO_NUMBER:
            return None
        try:
            if abs(number := float(cell.replace(",", "."))) < 3e38:  # as float32 needs
                return number
        except ValueError:
            pass
        raise DataError(f"{self.where(row)}: {self.names[index]} is {cell!r:.60}, not a number.")


def read_table(
    path: Path,
    *,
    separator: str | None = None,
    header: int | None = None,
    hints: Collection[str] = (),
) -> Table:
    """`hints` are lower-case column names, by which a header is known among title rows."""
    from geolip_data.tables.formats import read_any  # a served model may have no polars

    return read_any(path, separator, header, hints)


def separator_named(name: str) -> str:
    separator = {"tab": "\t", "\\t": "\t", "space": " "}.get(name.lower(), name)
    if len(separator) != 1 or separator in '"\n':
        raise DataError(f"data.separator is one character, `tab` or `space`, not {name!r}.")
    return separator


def as_cell(value: Any) -> str:
    """Half of an emoji, which JSON can hold and UTF-8 cannot, becomes a question mark."""
    text = str(value).strip()
    if not isinstance(value, str) and text in ("None", "nan", "<NA>", "NaT"):
        return ""
    return text if text.isascii() else text.encode(errors="replace").decode()
