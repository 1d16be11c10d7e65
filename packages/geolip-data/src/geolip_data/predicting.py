"""The raw inputs of a file to predict from, or of a request."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from geolip_data.core.arrays import check_outline, check_sequence, read_arrays, unpad
from geolip_data.core.errors import DataError
from geolip_data.core.files import read_text
from geolip_data.core.layout import ARRAY_SUFFIXES
from geolip_data.core.rows import objects
from geolip_data.reading import Reading
from geolip_data.sources import roles
from geolip_data.sources.cells import REQUEST, read_cells
from geolip_data.sources.files import read_array_table
from geolip_data.sources.parts import HINTS, as_new, read_labelled
from geolip_data.tables.table import Table, as_cell

LONE_TEXT: dict[str, Any] = {
    "columns": [{"name": "text", "kind": "text"}],
    "source_table": {"columns": []},
}


class Row(tuple[Any, ...]):
    """Cells that have been read already, in the order of a model's columns."""


def rows_in(path: Path, reading: Reading) -> tuple[Table, list[Row]]:
    """The rows of a table, as the model that `reading` is `like` takes them."""
    info = reading.like or LONE_TEXT
    if path.suffix.lower() in ARRAY_SUFFIXES:
        table = read_array_table(path, reading)
    else:
        table = read_labelled(path, as_new(path, reading, *HINTS))
    places = [(roles.input_column(table, c, reading, info), dict(c)) for c in info["columns"]]
    cells = [read_cells(table, index, column, reading) for index, column in places]
    return table, list(map(Row, zip(*cells, strict=True)))


def texts_in(path: Path, reading: Reading) -> tuple[list[str], Sequence[str]]:
    """Each line of a `.txt` or row of a table, and notes. A `.txt` that starts with the header of
    the model's own table is a table."""
    if path.suffix.lower() == ".txt":
        lines = [line.strip() for line in read_text(path).split("\n") if line.strip()]
        known = (reading.like or LONE_TEXT)["source_table"]["columns"]
        header = lines and known and all(not n.isdecimal() and n in lines[0] for n in known)
        short = header and len(lines[0]) <= sum(len(name) + 4 for name in known)
        is_told = reading.like and any(map(reading.is_given, ("separator", "text_column")))
        if not (short or is_told):
            return lines, []
    table, rows = rows_in(path, reading)
    return [text for (text,) in rows], table.notes


def sequences_in(path: Path, width: int) -> list[tuple[str, np.ndarray]]:
    """Each row of a file, checked and without its padding, named `FILE[ROW]`."""
    check_outline(path)
    named = ((f"{path}[{row}]", each) for row, each in enumerate(unpad(path, read_arrays(path))))
    return [(name, check_sequence(name, each, width)) for name, each in named]


def cells_of_request(inputs: Sequence[Any], reading: Reading) -> dict[str, np.ndarray]:
    """By column, from dicts, or from cells in the order of the model's columns."""
    columns = (reading.like or {})["columns"]
    names = [column["name"] for column in columns]
    rows = [_cells(number, raw, names) for number, raw in enumerate(inputs)]
    raw = np.flatnonzero([not isinstance(row, Row) for row in rows])
    found = {}
    for place, column in enumerate(columns):
        cells = objects([row[place] for row in rows])
        if column["kind"] == "image":  # a frame's gap is NaN
            cells[[not (isinstance(c, bytes | np.ndarray) or as_cell(c)) for c in cells]] = None
        elif column["kind"] == "vector" and not any(isinstance(cell, str) for cell in cells):
            cells = objects([[cell] if np.ndim(cell[0]) == 0 else cell for cell in cells])
        elif len(raw):
            table = Table.of(REQUEST, {column["name"]: cells[raw].tolist()})
            cells[raw] = objects(read_cells(replace(table, lines=raw), 0, dict(column), reading))
        is_float = column["kind"] in ("number", "boolean", "date")
        found[column["name"]] = cells.astype(float) if is_float else cells
    return found


def _cells(number: int, raw: Any, names: list[str]) -> Sequence[Any]:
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
