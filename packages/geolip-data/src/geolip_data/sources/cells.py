"""A table's column as the raw inputs of its kind, for training and scoring."""

from typing import Any

import numpy as np

from geolip_data.core.errors import DataError
from geolip_data.core.identity import hash_bytes, hash_names, hash_numbers, hash_texts
from geolip_data.core.rows import objects
from geolip_data.core.vectors import check_sequence
from geolip_data.portable.cells import NO_TEXT, read_vectors
from geolip_data.portable.numbers import check_unit
from geolip_data.reading import Reading
from geolip_data.tables import Table
from geolip_data.tables.kinds import folder_of

Column = dict[str, Any]  # its `name` and `kind`, and how its first table wrote numbers or dates


def read_cells(table: Table, index: int, column: Column, reading: Reading) -> np.ndarray:
    """Floats for numbers, booleans and dates, with NaN for a gap, and objects for all else.

    The first table's way of writing is noted in `column`, and holds where a later one is unclear.
    """
    kind = column["kind"]
    if index in table.held:
        if table.held[index][0] != kind:
            raise DataError(f"{table.path}: {table.names[index]} does not hold a {kind}.")
        return table.held[index][1]
    if kind == "boolean":
        return table.booleans(index).numbers(0)
    if kind == "number":
        return _numbers(table, index, column, reading)
    if kind == "date":
        order = column.get("day_first") if reading.day_first is None else reading.day_first
        values, order = table.dates(index, order)
        column.setdefault("day_first", order)
        return values
    cells = table.cells(index)
    if kind == "image":
        folder = folder_of(table, index) or table.path.parent
        return objects([folder / cell.replace("\\", "/") if cell else None for cell in cells])
    if kind == "vector":
        return objects([_vectors(table.where(row), cell) for row, cell in enumerate(cells)])
    if kind == "category":
        cells = cells.str.replace(r"^(-?\d+)\.0$", "$1")
    elif not table.typed:  # as R and pandas write a gap
        cells = cells.replace(NO_TEXT, "")
    return cells.to_numpy()


def hash_cells(table: Table, cells: np.ndarray, column: Column) -> np.ndarray:
    """Vectors are checked here too. Images must have been surveyed."""
    if cells.dtype.kind == "f":
        exact = hash_numbers(cells, np.float64)  # from 2**24 on, float32 merges whole numbers
        is_exact = (abs(cells) >= 2**24) | (column["kind"] == "date")
        return np.where(is_exact, exact, hash_numbers(cells))
    if column["kind"] == "image":
        return np.array([picture.id if picture else 0 for picture in cells], np.uint64)
    if column["kind"] == "vector":
        width: Any = column.setdefault("width", np.shape(cells[0])[-1])
        named = zip((f"{table.path}[{line}]" for line in table.lines), cells, strict=True)
        return hash_bytes(check_sequence(name, cell, width).tobytes() for name, cell in named)
    return hash_texts(cells) if column["kind"] == "text" else hash_names(cells)


def _numbers(table: Table, index: int, column: Column, reading: Reading) -> np.ndarray:
    mark = reading.notation.decimal
    if table.parsed(index, mark).unclear is not None:
        mark = mark or column.get("decimal")
    values, found = table.numbers(index, mark), table.parsed(index, mark)
    unit, top = "".join(found.units), float(abs(values[np.isfinite(values)]).max(initial=0))
    for key, value in (("decimal", found.mark), ("unit", unit), ("top", top)):
        column.setdefault(key, value)
    check_unit(table.path, column, unit, top)
    return values


def _vectors(where: str, cell: str) -> np.ndarray:
    try:
        return read_vectors(cell)
    except DataError as error:
        raise DataError(f"{where}: {error}") from None
