"""A table of any size, some rows at a time."""

import csv
import io
import json
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa

from geolip_data.core.errors import DataError
from geolip_data.core.files import json_records, text_blocks
from geolip_data.core.rows import objects
from geolip_data.tables.delimited import cells_in
from geolip_data.tables.formats import check_names, paged, read_workbook
from geolip_data.tables.header import amounts, below_header, without_total
from geolip_data.tables.table import Table

ROWS = 4096  # of Parquet, or a sixteenth as many if they hold images


class Piece(NamedTuple):
    """Some rows, as the lab reads them and as the file has them."""

    table: Table
    original: pa.Table
    values: Sequence[Sequence[Any]] = ()
    """The table's cells with their own types, if each cell has one."""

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
        return iter([Piece.of(without_total(read_workbook(path, header, sheet, hints, True)))])
    return map(Piece.of, _up_to_total(partial(_delimited, path, separator, header, hints)))


def _up_to_total(blocks: Callable[[], Iterator[Table]]) -> Iterator[Table]:
    """The file is read again only if its last row calls itself a total."""
    last, earlier = next(rest := blocks()), 0
    for table in rest:
        yield last
        last, earlier = table, earlier + 1

    @cache
    def sums() -> np.ndarray:
        places = range(len(last.names))
        return np.sum([[sum(amounts(t, n)) for n in places] for t in islice(blocks(), earlier)], 0)

    yield without_total(last, sums if earlier else None)


def as_series(cells: pa.ChunkedArray) -> pl.Series:
    """A type that polars lacks becomes text, and a fixed offset from UTC becomes UTC."""
    if isinstance(kind := cells.type, pa.ExtensionType):
        return pl.Series(
            cells.to_pandas().astype("string").to_numpy(object, na_value=None).tolist()
        )
    if pa.types.is_timestamp(kind) and (kind.tz or " ")[0] in "+-":
        return pl.Series(cells.cast(pa.timestamp(kind.unit, "UTC")))
    return pl.Series(cells.cast(pa.string()) if pa.types.is_decimal256(kind) else cells)


def _delimited(
    path: Path, separator: str | None, header: int | None, hints: Collection[str]
) -> Iterator[Table]:
    """Each later block is read as a file of its own, under a copy of the header."""
    _, content = next(blocks := text_blocks(path, quoted=True), (1, b""))
    frame, lines, separator = cells_in(path, content, separator, hints)
    first = below_header(path, frame, lines, header, hints, keeps_blanks=True)
    yield replace(first, separator=separator)
    names = ["\1"] * len(first.names) if first.names[0] == "1" else first.names
    csv.writer(top := io.StringIO(), delimiter=separator, lineterminator="\n").writerow(names)
    for line, content in blocks:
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


def _shifted(error: DataError, lines: int) -> DataError:
    return DataError(re.sub(r"(?<=, line )\d+", lambda n: str(int(n[0]) + lines), str(error)))


def _parquet(path: Path) -> Iterator[Piece]:
    with paged(path) as file:
        kinds = [as_series(cells).dtype for cells in file.schema_arrow.empty_table().columns]
        packed = [index for index, kind in enumerate(kinds) if kind in (pl.Binary, pl.Struct)]
        names, start = [name.strip() for name in file.schema_arrow.names], 0
        for batch in file.iter_batches(ROWS // 16 if packed else ROWS, use_threads=False):
            rows = np.arange(start, start := start + len(batch))
            original = pa.table(batch)
            columns, held = list(map(as_series, original.columns)), {}
            for index in packed:
                cells = [c.get("bytes") if isinstance(c, dict) else c for c in columns[index]]
                if any(cells):
                    held[index] = "image", objects(cells)
            yield Piece(Table(path, names, columns, rows, "row", held=held), original)


def _json_lines(path: Path) -> Iterator[Piece]:
    """A key whose values are of several types, or nested, has them as JSON writes them."""

    def records() -> Iterator[tuple[int, dict[str, Any]]]:
        for line, content in text_blocks(path):
            yield from json_records(path, content.decode().split("\n"), line)

    def written(value: Any) -> str | None:
        text = value if isinstance(value, str | None) else json.dumps(value, ensure_ascii=False)
        return text and text.encode(errors="replace").decode()

    types = defaultdict[str, set[type]](set)
    for _, record in records():
        for key, value in record.items():
            is_huge = type(value) is int and value.bit_length() > 63
            types[key] |= set() if value is None else {str if is_huge else type(value)}
    check_names(path, types)
    plain = {int: pa.int64(), float: pa.float64(), bool: pa.bool_()}
    kept = {key: plain.get(*kinds) if len(kinds) == 1 else None for key, kinds in types.items()}
    names, rest = list(dict.fromkeys(key.strip().lower() for key in types)), records()
    while some := dict(islice(rest, ROWS)):
        rows = [{key.strip().lower(): v for key, v in each.items()} for each in some.values()]
        columns = {name: [row.get(name) for row in rows] for name in names}
        table = replace(Table.of(path, columns), lines=np.array(list(some)), unit="line")
        own = ((kind, [each.get(key) for each in some.values()]) for key, kind in kept.items())
        arrays = [pa.array(c if k else map(written, c), k or pa.string()) for k, c in own]
        yield Piece(table, pa.table(arrays, list(map(written, kept))), list(columns.values()))
