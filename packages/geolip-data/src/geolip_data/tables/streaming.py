"""A table of any size, some rows at a time."""

import csv
import io
import json
import re
from collections.abc import Collection, Iterator
from dataclasses import replace
from itertools import count, islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from geolip_data.core.errors import DataError
from geolip_data.core.files import text_blocks
from geolip_data.core.rows import objects
from geolip_data.tables.delimited import cells_in
from geolip_data.tables.formats import check_names, json_records, read_table, reading_as
from geolip_data.tables.header import below_header, without_total
from geolip_data.tables.table import Table

ROWS = 4096  # of Parquet, or a sixteenth as many if they hold images


class Piece(NamedTuple):
    """Some rows, as the lab reads them and as the file has them."""

    table: Table
    original: pa.Table

    @classmethod
    def of(cls, table: Table) -> "Piece":
        columns = [cells.to_arrow(compat_level=pl.CompatLevel.oldest()) for cells in table.columns]
        return cls(table, pa.table(columns, table.names))


def stream_table(
    path: Path, separator: str | None, header: int | None, sheet: str | None, hints: Collection[str]
) -> Iterator[Piece]:
    """As `read_table`, but a table of one column keeps its blank rows. A workbook is read whole."""
    if (suffix := path.suffix.lower()) == ".parquet":
        return _parquet(path)
    if suffix in (".jsonl", ".ndjson", ".json"):
        return _json_lines(path)
    if suffix == ".xlsx":
        return iter([Piece.of(without_total(read_table(path, None, header, sheet, hints)))])
    return map(Piece.of, _delimited(path, separator, header, hints))


def _delimited(
    path: Path, separator: str | None, header: int | None, hints: Collection[str]
) -> Iterator[Table]:
    """Each later block is read as a file of its own, under a copy of the header."""
    _, content = next(blocks := text_blocks(path, quoted=True), (1, b""))
    frame, lines, separator = cells_in(path, content, separator, hints)
    first = below_header(path, frame, lines, header, hints, keeps_blanks=True)
    first, is_whole = replace(first, separator=separator), True
    names = ["\1"] * len(first.names) if first.names[0] == "1" else first.names
    csv.writer(top := io.StringIO(), delimiter=separator, lineterminator="\n").writerow(names)
    for line, content in blocks:
        if is_whole:
            is_whole = False
            yield first
        if len(names) > 1 and not content.strip(f' \t\n"{separator}'.encode()):
            continue
        shift = line - 1 - top.getvalue().count("\n")
        try:
            frame, lines, _ = cells_in(path, top.getvalue().encode() + content, separator, hints)
        except DataError as error:
            raise _shifted(error, shift) from None
        table = below_header(path, frame, lines + shift, shift + 1, hints, keeps_blanks=True)
        if len(table.names) > len(names):
            raise DataError(f"{path}: rows from line {line} on have over {len(names)} columns.")
        yield replace(table, names=first.names, separator=separator)
    if is_whole:
        yield without_total(first)


def _shifted(error: DataError, lines: int) -> DataError:
    return DataError(re.sub(r"(?<=, line )\d+", lambda n: str(int(n[0]) + lines), str(error)))


def _parquet(path: Path) -> Iterator[Piece]:
    with (
        reading_as("Parquet", path),
        pq.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file,
    ):
        kinds = pl.DataFrame(file.schema_arrow.empty_table()).dtypes
        packed = [index for index, kind in enumerate(kinds) if kind in (pl.Binary, pl.Struct)]
        names, start = [name.strip() for name in file.schema_arrow.names], 0
        for batch in file.iter_batches(ROWS // 16 if packed else ROWS, use_threads=False):
            rows = np.arange(start, start := start + len(batch))
            columns, held = pl.DataFrame(batch).get_columns(), {}
            for index in packed:
                cells = [c.get("bytes") if isinstance(c, dict) else c for c in columns[index]]
                if any(cells):
                    held[index] = "image", objects(cells)
            yield Piece(Table(path, names, columns, rows, "row", held=held), pa.table(batch))


def _json_lines(path: Path) -> Iterator[Piece]:
    """A value that is no text stays as JSON writes it."""

    def records() -> Iterator[tuple[int, dict[str, Any]]]:
        for line, content in text_blocks(path):
            yield from json_records(path, zip(count(line), content.decode().split("\n")))

    def written(value: Any) -> str | None:
        text = value if isinstance(value, str | None) else json.dumps(value, ensure_ascii=False)
        return text and text.encode(errors="replace").decode()

    names: dict[str, str] = {}
    for _, record in records():
        names |= {key.strip().lower(): key for key in record if key.strip().lower() not in names}
    check_names(path, names)
    rest = records()
    while some := dict(islice(rest, ROWS)):
        rows = [{key.strip().lower(): v for key, v in each.items()} for each in some.values()]
        columns = {name: [row.get(name) for row in rows] for name in names}
        table = replace(Table.of(path, columns), lines=np.array(list(some)), unit="line")
        texts = [pa.array(map(written, cells), pa.string()) for cells in columns.values()]
        yield Piece(table, pa.table(texts, [written(name) for name in names.values()]))
