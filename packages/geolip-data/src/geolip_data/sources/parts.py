"""One file of a source, as a table."""

from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from geolip_data.core.errors import DataError
from geolip_data.core.files import first_block
from geolip_data.core.rows import objects
from geolip_data.images.survey import Packed, contents
from geolip_data.portable.pixels import IMAGE_COLUMNS, native
from geolip_data.reading import LABEL_NAMES, Reading
from geolip_data.tables import Table
from geolip_data.tables.delimited import separator_named
from geolip_data.tables.kinds import TEXT_NAMES
from geolip_data.tables.streaming import stream_table

HINTS = (*LABEL_NAMES, *TEXT_NAMES, "y", "outcome")


@dataclass
class Part:
    split: str
    table: Table
    splits: np.ndarray | None = None
    """The name of each row's split, if they may differ from the table's own."""


def read_labelled(path: Path, reading: Reading) -> Table:
    """Its columns of bytes are images if they are named so, or if the first one is."""
    table, held = reading.table(path, *HINTS), {}
    for index in table.packed:
        cells = objects([Packed(path, table.columns[index].name, row) for row in range(len(table))])
        with suppress(DataError):
            if table.names[index].lower() not in IMAGE_COLUMNS:
                native("", next(contents(cells[:1]), None))
            held[index] = "image", cells
    return replace(table, held=held) if held else table


def as_new(path: Path, reading: Reading, *hints: str) -> Reading:
    """For a table to predict from. The way in which the model's own was read holds if it fits."""
    if path.suffix.lower() in (".parquet", ".xlsx"):
        return reading if reading.is_given("sheet") else replace(reading, sheet=None)
    if reading.separator and not reading.is_given("separator"):
        first = first_block(path)[:4096].decode(errors="ignore").strip().lower().split("\n")[:20]
        mark = separator_named(reading.separator)
        if not any(mark in line for line in first) or (mark == " " and "," in first[0]):
            reading = replace(reading, separator=None)
    if reading.header is None or reading.is_given("header"):
        return reading
    known = {*hints, *(reading.like or {}).get("source_table", {}).get("columns", ())}
    table = next(stream_table(path, reading.separator, None, None, reading.hints(*hints))).table
    is_named = {n.lower() for n in table.names if not n.isdecimal()} & set(map(str.lower, known))
    return replace(reading, header=None) if is_named else reading
