"""A file's columns, and their cells as text, numbers or dates."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from geolip_data.core.errors import DataError, listing
from geolip_data.portable.cells import BOOLEANS, SAMPLE, as_cell
from geolip_data.portable.dates import order_of, read_date, unclear_order
from geolip_data.portable.numbers import NO_NUMBER, unclear_mark
from geolip_data.tables.numbers import Numbers, parse_numbers


@dataclass
class Table:
    """Columns, with the line on which each row starts, or its row from 0 in a binary file."""

    path: Path
    names: list[str]
    """Numbers from 1, if the file has no header."""
    columns: Sequence[pl.Series]
    lines: np.ndarray
    unit: str = "line"
    notes: tuple[str, ...] = ()
    typed: bool = True
    """Whether its format has a null, so that `NA` is text like any other."""
    separator: str = ""
    declared: Mapping[str, list[str]] = field(default_factory=dict)
    """The class names that the file gives for a column of integers."""
    packed: Collection[int] = ()
    """Columns of bytes, which are left on disk."""
    held: Mapping[int, tuple[str, np.ndarray]] = field(default_factory=dict)
    """The kind and the items of each column of images or vectors that is at hand."""

    def __post_init__(self) -> None:
        self._cells: dict[int, pl.Series] = {}
        self._distinct: dict[int, pl.Series] = {}
        self._numbers: dict[tuple[int, str | None], Numbers] = {}

    @classmethod
    def of(cls, path: Path, columns: Mapping[str, Sequence[Any]], **more: Any) -> "Table":
        """From cells of any type."""
        series = [pl.Series([*map(as_cell, each)], dtype=pl.String) for each in columns.values()]
        return cls(path, list(columns), series, np.arange(len(series[0])), "row", **more)

    def __len__(self) -> int:
        return len(self.lines)

    def where(self, row: Any) -> str:
        return f"{self.path}, {self.unit} {self.lines[row]}"

    def without_last(self, reason: str) -> "Table":
        note = f"{self.path.name}: line {self.lines[-1]} {reason}, and was skipped."
        columns = [cells[:-1] for cells in self.columns]
        return replace(self, columns=columns, lines=self.lines[:-1], notes=(*self.notes, note))

    def find(self, key: str, given: str | None, usual: Sequence[str] = ()) -> int | None:
        """The column that the setting `key` names or numbers, or else one with a usual name."""
        names = [name.lower() for name in self.names]
        for wanted in usual if given is None else [given.strip()]:
            if self.names.count(wanted) == 1 and (given or wanted != wanted.lower()):
                return self.names.index(wanted)
            if names.count(wanted.lower()) > 1:
                raise DataError(
                    f"{self.path} has two columns named {wanted}. Rename one, or set {key} to a "
                    "number."
                )
            if wanted.lower() in names:
                return names.index(wanted.lower())
        if given is None:
            return None
        if given.isdecimal() and 1 <= int(given) <= len(names):
            return int(given) - 1
        raise DataError(
            f"{key} is {given!r}, but the columns of {self.path} are {listing(self.names)}."
        )

    def cells(self, index: int) -> pl.Series:
        """As text without space around it, which is empty for a gap."""
        if index not in self._cells:
            cells = self.columns[index]
            if cells.dtype.is_nested() or cells.dtype in (pl.Boolean, pl.Duration, pl.Object):
                cells = pl.Series(list(map(as_cell, cells.to_list())), dtype=pl.String)
            cells = cells.fill_nan(None) if cells.dtype.is_float() else cells
            self._cells[index] = cells.cast(pl.String).str.strip_chars().fill_null("")
        return self._cells[index]

    def distinct(self, index: int) -> pl.Series:
        """Its different cells, in no fixed order."""
        if index not in self._distinct:
            self._distinct[index] = self.cells(index).unique()
        return self._distinct[index]

    def text(self, index: int) -> list[str]:
        return self.cells(index).to_list()

    def parsed(self, index: int, decimal: str | None = None) -> Numbers:
        """As far as they are numbers. `decimal` is the mark of cells that do not show it."""
        if (cells := self.columns[index]).dtype.is_numeric() or cells.dtype == pl.Boolean:
            return Numbers(cells.cast(pl.Float64).to_numpy(), np.zeros(len(cells), bool))
        if (index, decimal) not in self._numbers:
            likely = decimal or self._decimal
            self._numbers[index, decimal] = parse_numbers(self.cells(index), likely, self.separator)
        return self._numbers[index, decimal]

    def numbers(self, index: int, decimal: str | None = None) -> np.ndarray:
        """NaN where a value is missing."""
        found, cells, name = self.parsed(index, decimal), self.cells, self.names[index]
        if found.unclear is not None:
            cell = cells(index)[found.unclear]
            raise DataError(f"{self.where(found.unclear)}: {unclear_mark(cell)}")
        if found.wrong.any():
            raise self._wrong(index, found.wrong, "number")
        if len(found.units) > 1:
            raise DataError(f"{self.path}: {name} mixes {listing(found.units)}. Use one unit.")
        return found.values

    def booleans(self, index: int) -> "Table":
        """A table of this column alone, with 1 and 0 for words such as `True` and `no`."""
        cells = self.cells(index)
        plain = cells.str.to_lowercase().replace_strict(BOOLEANS, default=cells)
        return replace(self, names=[self.names[index]], columns=[plain])

    def dates(self, index: int, day_first: bool | None) -> tuple[np.ndarray, bool | None]:
        """Seconds, with NaN for a gap, and whether the day came first, where that matters."""
        cells, written = self.cells(index), self.distinct(index)
        either = np.fromiter(map(read_date, written), (float, 2), len(written))
        by_day, by_month = either[cells.cast(pl.Enum(written)).to_physical().to_numpy()].T
        lead = int(np.isnan(by_month).sum() - np.isnan(by_day).sum())
        shown = order_of(self.where(0), cells[:SAMPLE].to_list(), lead, day_first)
        if shown is None and (differ := abs(by_day - by_month) > 0).any():
            row = int(differ.argmax())
            raise DataError(f"{self.where(row)}: {unclear_order(cells[row])}")
        values = by_day if shown else by_month
        wrong = np.isnan(values) & ~cells.str.to_lowercase().is_in(NO_NUMBER).to_numpy()
        if wrong.any():
            raise self._wrong(index, wrong, "date")
        return values, shown

    def _wrong(self, index: int, rows: np.ndarray, kind: str) -> DataError:
        cell = self.cells(index)[row := int(rows.argmax())]
        return DataError(f"{self.where(row)}: {self.names[index]} is {cell!r:.60}, not a {kind}.")

    @cached_property
    def _decimal(self) -> str | None:
        """The mark that its columns show, if they agree. A format with types has only the point."""
        if not self.separator:
            return "." if self.path.suffix else None
        heads = (self.cells(index).head(1000) for index in range(min(len(self.names), 200)))
        found = (parse_numbers(cells) for cells in heads if cells.str.contains(r"\d[.,]\d").any())
        marks = {each.mark for each in found if each.is_shown and not each.wrong.any()} - {None}
        return marks.pop() if len(marks) == 1 else None
