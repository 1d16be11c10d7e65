"""A table from CSV, TSV, JSON Lines or Parquet, as columns of text."""

import json
import math
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from geolip_data.core.errors import DataError, listing
from geolip_data.tables.delimited import read_delimited

if TYPE_CHECKING:
    import polars as pl

SUFFIXES = (".csv", ".tsv", ".txt", ".tab", ".jsonl", ".ndjson", ".json", ".parquet")
MAX_BYTES = 2 << 30
_MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "none", "-", "nd"}


@dataclass(frozen=True)
class Table:
    """A file's rows as text, with the line on which each starts."""

    path: Path
    names: list[str]
    """Numbers from 1, if the file has no header."""
    rows: list[list[str]]
    lines: list[int]
    notes: tuple[str, ...] = ()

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
        return [row[index] for row in self.rows]

    def numbers(self, index: int) -> list[float | None]:
        """With a decimal point or a decimal comma, but not both. None where a value is missing."""
        cells = [cell.replace("−", "-") for cell in self.text(index)]
        commas = [(line, cell) for line, cell in zip(self.lines, cells, strict=True) if "," in cell]
        grouped = all(re.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}", cell) for _, cell in commas)
        if commas and (grouped or any("." in cell for cell in cells)):
            line, cell = commas[0]
            raise DataError(
                f"{self.path}, line {line}: the comma in {cell} could mark decimals or thousands. "
                "Save the column with one decimal mark, and no grouping."
            )
        return [
            self._number(line, cell, index) for line, cell in zip(self.lines, cells, strict=True)
        ]

    def _number(self, line: int, cell: str, index: int) -> float | None:
        if cell.lower() in _MISSING:
            return None
        try:
            if math.isfinite(number := float(cell.replace(",", "."))):
                return number
        except ValueError:
            pass
        raise DataError(f"{self.path}, line {line}: {self.names[index]} is {cell!r}, not a number.")


def read_table(
    path: Path,
    *,
    separator: str | None = None,
    header: int | None = None,
    hints: Collection[str] = (),
) -> Table:
    """`hints` are lower-case column names, by which a header is known among title rows."""
    if path.suffix.lower() == ".parquet":
        return _read_parquet(path)
    text = read_text(path)
    if path.suffix.lower() in (".jsonl", ".ndjson", ".json"):
        return _read_json_lines(path, text)
    names, rows, notes = read_delimited(path, text, separator, header, hints)
    if not rows:
        raise DataError(f"{path} has a header and no rows.")
    names = names or [str(number) for number in range(1, len(rows[0][1]) + 1)]
    return Table(
        path, names, [cells for _, cells in rows], [line for line, _ in rows], tuple(notes)
    )


def read_text(path: Path) -> str:
    _check_size(path)
    try:
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise DataError(
            f"{path}, line {line}: this is not UTF-8. Save the file as UTF-8."
        ) from None
    if "\0" in text:
        raise DataError(f"{path} is not UTF-8 text. Save the file as UTF-8.")
    return text


def _check_size(path: Path) -> None:
    if path.is_file() and path.stat().st_size > MAX_BYTES:
        raise DataError(f"{path} is over the limit of {MAX_BYTES >> 30} GiB.")


def _read_json_lines(path: Path, text: str) -> Table:
    records = {}
    for line, source in enumerate(text.split("\n"), 1):
        if source.strip():
            try:
                pairs = json.loads(source).items()
            except (ValueError, AttributeError, RecursionError):
                raise DataError(
                    f"{path}, line {line}: JSON Lines has one whole object on each line."
                ) from None
            records[line] = {key.strip().lower(): value for key, value in pairs}
    names = list(dict.fromkeys(key for record in records.values() for key in record))
    rows = [[_cell(record.get(name)) for name in names] for record in records.values()]
    return Table(path, names, rows, list(records))


def column_names(path: Path) -> list[str]:
    """The columns of a Parquet file, from its header."""
    return [name.strip() for name in read_frame(path, rows=0).columns]


def read_frame(path: Path, rows: int | None = None) -> "pl.DataFrame":
    """A Parquet file, or its first `rows`, with the cells as they were saved."""
    import polars as pl

    try:
        return pl.read_parquet(path, glob=False, n_rows=rows)
    except (pl.exceptions.PolarsError, OSError) as error:
        raise DataError(f"{path} cannot be read as Parquet: {error}") from None


def _read_parquet(path: Path) -> Table:
    _check_size(path)
    frame = read_frame(path)
    rows = [list(map(_cell, row)) for row in frame.iter_rows()]
    return Table(
        path, [name.strip() for name in frame.columns], rows, list(range(1, len(rows) + 1))
    )


def _cell(value: Any) -> str:
    return "" if value is None or value != value else str(value).strip()
