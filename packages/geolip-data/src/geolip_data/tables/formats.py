"""A table from a file of any format."""

import json
import re
import zipfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import fastexcel
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from geolip_data.core.errors import DataError, listing
from geolip_data.core.files import json_records, read_bytes, read_text
from geolip_data.core.limits import MAX_CELL, MAX_COLUMNS, MAX_ROWS, cell_too_large, check_expanded
from geolip_data.portable.cells import as_cell
from geolip_data.tables.delimited import cells_in
from geolip_data.tables.header import below_header, without_total
from geolip_data.tables.table import Table


def read_table(
    path: Path,
    separator: str | None = None,
    header: int | None = None,
    sheet: str | None = None,
    hints: Collection[str] = (),
) -> Table:
    """`hints` are lower-case column names, by which a header is known among title rows."""
    if (suffix := path.suffix.lower()) == ".parquet":
        return _check_cells(_read_parquet(path))
    if suffix in (".jsonl", ".ndjson", ".json"):
        return _check_cells(_read_json_lines(path))
    if suffix == ".xlsx":
        return read_workbook(path, header, sheet, hints, keeps_blanks=False)
    frame, lines, separator = cells_in(path, read_bytes(path), separator, hints)
    _check_cells(Table(path, frame.columns, frame.get_columns(), lines))
    return replace(below_header(path, frame, lines, header, hints), separator=separator)


def _check_cells(table: Table) -> Table:
    sizes = [cells.str.len_bytes() for cells in table.columns if cells.dtype == pl.String]
    for row in (size.arg_max() for size in sizes if (size > MAX_CELL).any()):
        raise cell_too_large(table.where(row))
    check_expanded(table.path, sum(int(size.cast(pl.Int64).sum()) for size in sizes))
    return table


@contextmanager
def reading_as(kind: str, path: Path) -> Iterator[None]:
    polars = pl.exceptions.PolarsError, pl.exceptions.PanicException
    others = OSError, zipfile.BadZipFile, pa.ArrowException, fastexcel.FastExcelError
    try:
        yield
    except (*polars, *others) as error:
        reason = str(error).partition("\n")[0]
        raise DataError(f"{path} cannot be read as {kind}: {reason}") from error


def check_names(path: Path, names: Collection[str]) -> None:
    if not 0 < len(names) <= MAX_COLUMNS:
        raise DataError(f"{path} has {len(names):,} columns, and needs 1 to {MAX_COLUMNS:,}.")


def _read_json_lines(path: Path) -> Table:
    records = {
        line: {as_cell(key).lower(): as_cell(value) for key, value in record.items()}
        for line, record in json_records(path, read_text(path).split("\n"))
    }
    check_names(path, names := list(dict.fromkeys(k for each in records.values() for k in each)))
    columns = [pl.Series([record.get(name, "") for record in records.values()]) for name in names]
    return Table(path, names, columns, np.array(list(records)))


def _read_parquet(path: Path) -> Table:
    """Columns of images and other files are left on disk, and read as empty."""
    with reading_as("Parquet", path):
        about = pq.read_metadata(path)
        if about.num_rows > MAX_ROWS:
            raise DataError(f"{path} has {about.num_rows:,} rows, over the limit of {MAX_ROWS:,}.")
        scan = pl.scan_parquet(path.absolute(), glob=False, hive_partitioning=False)
        left = [k for k, kind in scan.collect_schema().items() if kind in (pl.Binary, pl.Struct)]
        groups = map(about.row_group, range(about.num_row_groups))
        chunks = (group.column(i) for group in groups for i in range(group.num_columns))
        wanted = (chunk for chunk in chunks if chunk.path_in_schema.partition(".")[0] not in left)
        check_expanded(path, sum(chunk.total_uncompressed_size for chunk in wanted))
        frame = scan.with_columns(pl.lit(None).alias(name) for name in left).collect()
    try:
        features = json.loads((about.metadata or {}).get(b"huggingface", "{}"))
        features = features.get("info", {}).get("features", {})
        declared = {k.strip(): v["names"] for k, v in features.items() if "names" in v}
    except (ValueError, AttributeError, TypeError) as error:
        raise DataError(f"{path}: cannot read its Hugging Face metadata.") from error
    names, rows = [name.strip() for name in frame.columns], np.arange(len(frame))
    packed = [frame.columns.index(name) for name in left]
    return Table(path, names, frame.get_columns(), rows, "row", declared=declared, packed=packed)


@contextmanager
def paged(path: Path) -> Iterator[pq.ParquetFile]:
    """For reading page by page. Polars would hold a row group, which may be all of the file."""
    with (
        reading_as("Parquet", path),
        pq.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file,
    ):
        yield file


def packed_cells(path: Path, column: str, rows: np.ndarray) -> Iterator[object]:
    """In the order of `rows`. The file is read once, and a cell that comes early is held."""
    order, early = rows.argsort(kind="stable"), dict[int, object]()
    with paged(path) as file:
        found = zip(order, _ascending(file, column, rows[order]), strict=True)
        for place in range(len(rows)):
            while place not in early:
                early.update([next(found)])
            yield early.pop(place)


def _ascending(file: pq.ParquetFile, column: str, rows: np.ndarray) -> Iterator[object]:
    end = 0
    for group in range(file.num_row_groups):
        start, end = end, end + file.metadata.row_group(group).num_rows
        chunks = file.iter_batches(32, [group], [column], use_threads=False)
        first, last = rows.searchsorted([start, end])
        while first < last:
            cells = next(chunks).column(0)
            stop = rows.searchsorted(start + len(cells))
            for cell in (cells[row - start].as_py() for row in rows[first:stop].tolist()):
                yield cell.get("bytes") if isinstance(cell, dict) else cell
            first, start = stop, start + len(cells)


def read_workbook(
    path: Path, header: int | None, sheet: str | None, hints: Collection[str], keeps_blanks: bool
) -> Table:
    """The sheet that is named, or the one with the most cells, or `all` that have its columns."""
    with reading_as("an Excel workbook", path), zipfile.ZipFile(path) as archive:
        check_expanded(path, 4 * sum(member.file_size for member in archive.infolist()))
        for xml in (archive.read(name) for name in archive.namelist() if "worksheets/" in name):
            # The reader fills in every cell up to the last, however far out that is.
            rows = max(map(int, re.findall(rb'<row r="(\d{1,9})', xml)), default=0)
            places = {int(name, 36) - 9 for name in set(re.findall(rb'<c r="([A-Z]{1,3})', xml))}
            check_expanded(path, 32 * rows * max(places, default=0))
        sheets, numbers = (_sheets(path, kind) for kind in ("string", "float"))

    def read(name: str) -> Table:
        frame = sheets[name]
        for index, (text, number) in enumerate(zip(frame, numbers[name], strict=True)):
            # As text, the reader rounds to nine decimals.
            small = number.cast(pl.Float64).abs().is_between(0, 1e-3, "none").fill_null(False)
            long = text.cast(pl.String).str.contains(r"^-?\d+\.\d{7,}$") & number.is_not_null()
            exact = number.cast(pl.String).zip_with(small | long, text.cast(pl.String))
            frame.replace_column(index, exact.alias(str(index)))
        return below_header(path, frame, np.arange(1, len(frame) + 1), header, hints, keeps_blanks)

    names = [name for name in sheets if not sheets[name].is_empty()]
    if sheet not in (None, "all", *names) or not names:
        raise DataError(f"data.sheet: the sheets of {path} that have rows are {listing(names)}.")
    name = sheet if sheet in names else max(names, key=lambda n: sheets[n].height * sheets[n].width)
    tables = {str(name): (table := read(str(name)))}
    columns = [each.lower() for each in table.names]
    for other in (other for other in names if other != name and sheet in (None, "all")):
        with suppress(DataError):
            found = read(other)
            if sorted(map(str.lower, found.names)) == sorted(columns):
                tables[other] = found
    if len(tables) > 1 and sheet is None:
        raise DataError(
            f"The sheets {listing(tables)} of {path} have the same columns. Set data.sheet to one "
            "of them, or to `all`."
        )
    if len(tables) > 1:
        parts = [without_total(each) for each in tables.values()]
        cells = [[t.columns[[n.lower() for n in t.names].index(c)] for t in parts] for c in columns]
        lines = np.concatenate([part.lines for part in parts])
        table = replace(table, columns=list(map(pl.concat, cells)), lines=lines)
    if others := [other for other in names if other not in tables]:
        note = f"{path.name}: read the sheet {listing(tables)}, and not {listing(others)}."
        table.notes += (note,)
    return _check_cells(table)


def _sheets(path: Path, kind: str) -> dict[str, pl.DataFrame]:
    return pl.read_excel(
        path.read_bytes(),
        sheet_id=0,
        has_header=False,
        read_options={"skip_rows": 0, "dtypes": kind},
        drop_empty_rows=False,
        drop_empty_cols=False,
        raise_if_empty=False,
    )
