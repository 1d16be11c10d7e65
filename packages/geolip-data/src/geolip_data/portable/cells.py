"""New rows, read as a model's columns. A cell that cannot be read spoils its own row alone."""

import json
import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from geolip_data.core.errors import DataError
from geolip_data.core.files import first_block
from geolip_data.core.names import FALSE, TRUE
from geolip_data.portable import dates, numbers
from geolip_data.portable.fields import Feature, check_familiar, coder, named_categories

BOOLEANS = dict.fromkeys(TRUE, "1") | dict.fromkeys(FALSE, "0")
NO_LABEL = {"NA", "N/A", "#N/A", "NaN", "nan", "NULL", "null"}  # as R, Excel and pandas write it
NO_TEXT = (*NO_LABEL, "n/a", "None")
FLOATS = ("number", "boolean", "date")
SAMPLE = 5000  # cells of a column, for the clues that are only likely


class Row(tuple[Any, ...]):
    """Cells that have been read already, in the order of a model's columns."""


@dataclass
class Notation:
    """What is known of how some rows are written, before their own cells are seen."""

    decimal: str | None = None
    day_first: bool | None = None
    separator: str = ""
    """Of their file, if it is one of text alone."""
    shown: set[str] = field(default_factory=set)
    """The decimal marks of all their columns."""


class RowReader:
    """It must `see` all rows and then `settle`, since one cell can tell how others are meant."""

    def __init__(self, info: Mapping[str, Any], notation: Notation) -> None:
        features = {each["name"]: each for each in named_categories(info)}
        self.is_lone = bool(lone_kind(info))
        self.columns = [
            _READERS[column["kind"]](column, notation, features.get(column["name"]))
            for column in info["columns"]
        ]

    def see(self, columns: Sequence[Sequence[Any]]) -> None:
        for reader, cells in zip(self.columns, columns, strict=True):
            reader.see(cells)

    def settle(self, where: object) -> None:
        """Refuse a column that is wrong as a whole."""
        for reader in self.columns:
            reader.settle(where)

    def read(self, columns: Sequence[Sequence[Any]]) -> list[Row | DataError]:
        faults, read = dict[int, DataError](), []
        for reader, cells in zip(self.columns, columns, strict=True):
            read.append(values := list[Any]())
            for row, cell in enumerate(cells):
                try:
                    value = reader.read(cell)
                    if self.is_lone and isinstance(value, str | None) and not value:
                        raise DataError(f"There is no {reader.column['kind']} in this row.")
                except DataError as error:
                    value = None
                    faults[row] = faults.get(row) or DataError(str(error))
                values.append(value)
        rows = enumerate(zip(*read, strict=True))
        return [faults.get(row) or Row(cells) for row, cells in rows]


def cells_of(
    inputs: Sequence[Any], info: Mapping[str, Any], notation: Notation
) -> dict[str, np.ndarray]:
    """By column. An input is a dict, or has its cells in the order of the model's columns. For a
    model of one text, image or sequence, it is that itself."""
    names, kind = [column["name"] for column in info["columns"]], lone_kind(info)
    if kind:
        for index, raw in enumerate(inputs):
            if raw is None or (kind == "text" and not (isinstance(raw, str) and raw.strip())):
                raise DataError(f"The input {index} should be some {kind}, and is {raw!r:.60}.")
        return {names[0]: np.fromiter(inputs, object, len(inputs))}
    rows = read_rows(inputs, info, notation)
    for number, fault in enumerate(rows):
        if isinstance(fault, DataError):
            raise DataError(f"The inputs, row {number}: {fault}")
    return {
        column["name"]: np.fromiter(cells, float if column["kind"] in FLOATS else object, len(rows))
        for column, cells in zip(info["columns"], zip(*rows, strict=True), strict=True)
    }


def read_rows(inputs: Sequence[Any], info: Mapping[str, Any], notation: Notation) -> list[Any]:
    """Each input as a `Row`, or the `DataError` that says why it is none."""
    names = [column["name"] for column in info["columns"]]
    rows: list[Any] = [_in_order(number, raw, names) for number, raw in enumerate(inputs)]
    if unread := [number for number, row in enumerate(rows) if not isinstance(row, Row)]:
        reader = RowReader(info, notation)
        reader.see(columns := list(zip(*(rows[number] for number in unread), strict=True)))
        reader.settle("The inputs")
        for number, row in zip(unread, reader.read(columns), strict=True):
            rows[number] = row
    return rows


def has_own_header(path: Path, info: Mapping[str, Any]) -> bool:
    """Whether a file starts with the header of the table from which a model of one input learnt."""
    line = first_block(path).decode().strip().partition("\n")[0]
    known = info["source_table"]["columns"]
    is_named = known and all(not name.isdecimal() and name in line for name in known)
    return bool(is_named and len(line) <= sum(len(name) + 4 for name in known))


def lone_kind(info: Mapping[str, Any]) -> str | None:
    """`text`, `image` or `vector`, if the model reads one such column and nothing else."""
    first, *others = info["columns"]
    return first["kind"] if first["kind"] in ("text", "image", "vector") and not others else None


def as_cell(value: Any) -> str:
    """Half of an emoji, which JSON can hold and UTF-8 cannot, becomes a question mark."""
    text = str(value.tolist() if isinstance(value, np.ndarray) else value).strip()
    if not isinstance(value, str) and text in ("None", "nan", "<NA>", "NaT"):
        return ""
    return text if text.isascii() else text.encode(errors="replace").decode()


def read_vectors(cell: str) -> np.ndarray:
    try:
        return np.atleast_2d(np.array(json.loads(cell), np.float32))
    except (ValueError, TypeError, RecursionError):
        what = "a gap" if cell.lower() in numbers.NO_NUMBER else f"{cell!r:.60}"
        raise DataError(f"{what} is no list of numbers, or of such lists.") from None


def _in_order(number: int, raw: Any, names: list[str]) -> Sequence[Any]:
    if isinstance(raw, Mapping):
        named = {str(key).strip().lower(): cell for key, cell in raw.items()}
        if absent := [name for name in names if name.lower() not in named]:
            raise DataError(f"Input {number} lacks {', '.join(absent)}. Give None for a gap.")
        return [raw.get(name, named[name.lower()]) for name in names]
    cells = raw.tolist() if hasattr(raw, "tolist") else raw
    cells = cells if isinstance(cells, list | tuple) else [cells]
    if len(cells) != len(names):
        raise DataError(f"Input {number} should have a cell for each of {', '.join(names)}.")
    return cells


class _Texts:
    def __init__(self, column: dict[str, Any], notation: Notation, feature: Feature | None) -> None:
        self.column, self.notation, self.feature = column, notation, feature
        self.sample: list[str] = []

    def see(self, cells: Sequence[Any]) -> None:
        pass

    def settle(self, where: object) -> None:
        pass

    def read(self, cell: Any) -> Any:
        return "" if (text := as_cell(cell)) in NO_TEXT and self.notation.separator else text

    def wrong(self, cell: Any, kind: str) -> DataError:
        return DataError(f"{self.column['name']} is {as_cell(cell)!r:.60}, not a {kind}.")


class _Images(_Texts):
    def read(self, cell: Any) -> Any:
        """A frame's gap is NaN."""
        return cell if isinstance(cell, bytes | np.ndarray) or as_cell(cell) else None


class _Vectors(_Texts):
    def read(self, cell: Any) -> Any:
        if isinstance(cell, str) or not (hasattr(cell, "__len__") and len(cell)):
            return read_vectors(as_cell(cell))
        return cell if isinstance(cell, Mapping) or hasattr(cell[0], "__len__") else [cell]


class _Categories(_Texts):
    is_familiar = False

    def see(self, cells: Sequence[Any]) -> None:
        if self.feature and not self.is_familiar:
            names = list(filter(None, map(self.read, cells)))
            self.is_familiar = any(map(coder(*self.feature["categories"]), names))
            self.sample += names[: SAMPLE - len(self.sample)]

    def settle(self, where: object) -> None:
        if self.feature and not self.is_familiar:
            check_familiar(self.feature, self.sample)

    def read(self, cell: Any) -> str:
        name = as_cell(cell)
        return name[:-2] if name[-2:] == ".0" and re.fullmatch(r"-?\d+\.0", name) else name


class _Numbers(_Texts):
    """Its unit is the commonest, and its decimal mark is the one that its own cells show."""

    scales, mark, unit = False, None, ""
    tops = 0.0, 0.0  # the largest sizes, with a decimal point and with a comma

    def __init__(self, *given: Any) -> None:
        super().__init__(*given)
        self.marks: set[str] = set()
        self.units: dict[str, int] = {}

    def see(self, cells: Sequence[Any]) -> None:
        by_point, by_comma = self.tops
        for cell in cells:
            self.scales |= type(cell) is str and numbers.counts_thousands(cell)
            point, comma, digits, unit, _ = self.written(cell)
            if (point is None) != (comma is None):
                self.marks.add("," if point is None else ".")
            if unit is not None and (point or comma):
                self.units[unit] = self.units.get(unit, 0) + 1
                by_point, by_comma = max(by_point, abs(point or 0)), max(by_comma, abs(comma or 0))
            if digits and len(self.sample) < SAMPLE:
                self.sample.append(digits)
        self.tops = by_point, by_comma
        self.notation.shown |= self.marks

    def settle(self, where: object) -> None:
        units = Counter(self.units)
        for scale in numbers.SCALES if self.scales else ():  # which came before the first 7.5k
            units[""] += units.pop(scale, 0)
        named = [unit for unit, _ in units.most_common() if unit]
        is_plain = not named or (
            named[0] != self.column.get("unit") and units[""] > units[named[0]]
        )
        self.unit = "" if is_plain else named[0]
        self.mark = next(filter(None, self._clues(named)), None)
        numbers.check_unit(where, self.column, self.unit, self.tops[self.mark == ","])

    def _clues(self, units: list[str]) -> Iterator[str | None]:
        """To its decimal mark, the surest first. A file may be written unlike the training data."""
        notation = self.notation
        yield from self.marks if len(self.marks) == 1 else ()
        yield notation.decimal
        yield from notation.shown if notation.separator and len(notation.shown) == 1 else ()
        yield None if notation.separator else self.column.get("decimal")
        yield None if self.marks else numbers.guess_mark(self.sample, units, notation.separator)
        yield self.column.get("decimal")

    def read(self, cell: Any) -> float:
        point, comma, _, unit, is_gap = self.written(cell)
        if point is None and comma is None and not is_gap:
            raise self.wrong(cell, "number")
        value = comma if self.mark == "," else point
        if point != comma and (value is None or self.mark is None):
            raise DataError(numbers.unclear_mark(cell))
        if value and unit not in (None, self.unit) and (unit or self.unit in numbers.SHARES):
            usual = self.unit or "plain numbers"
            raise DataError(f"{self.column['name']} is {cell}, and the others are in {usual}.")
        return math.nan if value is None else value

    def written(self, cell: Any) -> numbers.Written:
        if type(cell) is not str and isinstance(cell, Real | Decimal) and abs(cell) < 1e300:  # type: ignore[operator]
            return numbers.Written(float(cell), float(cell), unit="")
        return numbers.read_number(as_cell(cell), self.scales)


class _Booleans(_Numbers):
    def written(self, cell: Any) -> numbers.Written:
        return numbers.read_number(BOOLEANS.get((text := as_cell(cell)).lower(), text))


class _Dates(_Texts):
    lead = 0  # how many more of its cells are dates if the day comes first
    day_first: bool | None = None

    def see(self, cells: Sequence[Any]) -> None:
        texts = list(map(as_cell, cells))
        self.lead += sum(math.isnan(b) - math.isnan(a) for a, b in map(dates.read_date, texts))
        self.sample += texts[: SAMPLE - len(self.sample)]

    def settle(self, where: object) -> None:
        given = self.notation.day_first
        given = self.column.get("day_first") if given is None else given
        self.day_first = dates.order_of(where, self.sample, self.lead, given)

    def read(self, cell: Any) -> float:
        day_first, month_first = dates.read_date(text := as_cell(cell))
        if self.day_first is None and abs(day_first - month_first) > 0:
            raise DataError(dates.unclear_order(text))
        value = day_first if self.day_first else month_first
        if math.isnan(value) and text.lower() not in numbers.NO_NUMBER:
            raise self.wrong(cell, "date")
        return value


_READERS: dict[str, type[_Texts]] = {
    "text": _Texts,
    "image": _Images,
    "vector": _Vectors,
    "category": _Categories,
    "number": _Numbers,
    "boolean": _Booleans,
    "date": _Dates,
}
