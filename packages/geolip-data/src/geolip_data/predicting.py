"""The rows of a file to predict from, however many there are."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from geolip_data.core.arrays import check_outline, read_arrays, unpad
from geolip_data.core.errors import DataError
from geolip_data.core.files import text_blocks
from geolip_data.core.layout import ARRAY_SUFFIXES
from geolip_data.core.vectors import check_sequence
from geolip_data.portable.cells import RowReader, has_own_header, lone_kind
from geolip_data.reading import Reading
from geolip_data.sources import roles
from geolip_data.sources.cells import read_cells
from geolip_data.sources.files import read_array_table
from geolip_data.sources.parts import HINTS, as_new
from geolip_data.tables.streaming import ROWS, Piece, stream_table
from geolip_data.tables.table import Table

LONE_TEXT: dict[str, Any] = {
    "columns": [{"name": "text", "kind": "text"}],
    "inputs": {},
    "source_table": {"columns": []},
}


class Chunk(NamedTuple):
    """Some rows of a file."""

    original: pa.Table
    """Their columns, as the file has them."""
    names: list[str]
    inputs: list[Any]
    """As the model takes them. A row that cannot be read has the `DataError` that says why."""


class InputFile:
    """A table, or a `.txt` with a text on each line, for the model that `reading` is `like`.

    Making one reads the whole file, to learn how its columns are written and to count its rows.
    """

    def __init__(self, path: Path, reading: Reading) -> None:
        self.path, self.reading, self.info = path, reading, reading.like or LONE_TEXT
        self.kind, self.count, self.notes = lone_kind(self.info), 0, list[str]()
        self.reader, self.places = RowReader(self.info, notation := reading.notation), list[int]()
        if path.suffix.lower() == ".xlsx" and not reading.is_given("decimal"):
            notation.decimal = "."  # as the workbook's own numbers are read
        self.notation = notation
        for piece in self._pieces():
            table, columns = piece.table, self.info["columns"]
            notation.separator = table.separator
            find = (roles.input_column(table, each, reading, self.info) for each in columns)
            self.places = self.places or list(find)
            self.reader.see(self._columns(piece))
            self.count, self.notes = self.count + len(table), [*self.notes, *table.notes][:20]
        self.reader.settle(path)

    def __iter__(self) -> Iterator[Chunk]:
        for piece in self._pieces():
            table, original, columns = piece.table, piece.original, self._columns(piece)
            for start in range(0, len(table), ROWS):
                some = slice(start, start + ROWS)
                rows: list[Any] = self.reader.read([cells[some] for cells in columns])
                names = [f"{self.path.name}:{line}" for line in table.lines[some].tolist()]
                if self.kind:
                    rows = [row if isinstance(row, DataError) else row[0] for row in rows]
                if self.kind == "text":
                    names = [
                        r if isinstance(r, str) else n for r, n in zip(rows, names, strict=True)
                    ]
                yield Chunk(original[some], names, rows)

    def _columns(self, piece: Piece) -> list[Any]:
        table, columns = piece.table, list[Any]()
        for index, column in zip(self.places, self.info["columns"], strict=True):
            if column["kind"] == "image" or index in table.held:
                columns.append(read_cells(table, index, column, self.reading))
            elif column["kind"] == "number" and piece.values:
                columns.append(piece.values[index])
            elif column["kind"] == "number" and table.columns[index].dtype.is_numeric():
                columns.append(table.parsed(index).values.tolist())
            else:
                columns.append(table.text(index))
        return columns

    def _pieces(self) -> Iterator[Piece]:
        path, suffix = self.path, self.path.suffix.lower()
        if suffix in ARRAY_SUFFIXES:
            yield Piece.of(read_array_table(path, self.reading))
        elif suffix == ".txt" and self.kind == "text" and not self._is_table():
            for first, content in text_blocks(path):
                lines = content.decode().removesuffix("\n").split("\n")
                table = Table.of(path, {self.info["columns"][0]["name"]: lines})
                table.lines += first
                yield Piece(table, pa.table([lines], table.names))
        else:
            yield from pieces_of(path, self.reading)

    def _is_table(self) -> bool:
        """A `.txt` is one if it starts with the header of the model's own table."""
        is_told = any(map(self.reading.is_given, ("separator", "text_column")))
        return bool(self.reading.like and is_told) or has_own_header(self.path, self.info)


def pieces_of(path: Path, reading: Reading, *hints: str) -> Iterator[Piece]:
    """Of a table that need not be laid out as the model's own was."""
    own = as_new(path, reading, *HINTS, *hints)
    return stream_table(path, own.separator, own.header, own.sheet, own.hints(*HINTS, *hints))


def sequences_in(path: Path, width: int) -> list[tuple[str, np.ndarray]]:
    """Each row of a file, checked and without its padding, named `FILE[ROW]`."""
    check_outline(path)
    named = ((f"{path}[{row}]", each) for row, each in enumerate(unpad(path, read_arrays(path))))
    return [(name, check_sequence(name, each, width)) for name, each in named]
