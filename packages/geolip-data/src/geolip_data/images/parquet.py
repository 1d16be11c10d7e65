"""Parquet in the Hugging Face image layout. Rows in messages count from 0, as in polars."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from geolip_data.core.errors import DataError, listing
from geolip_data.core.layout import find_shards, place
from geolip_data.core.reading import Reading
from geolip_data.core.source import Source
from geolip_data.images.decode import IMAGE_COLUMNS
from geolip_data.images.folders import COMMON_SUFFIXES
from geolip_data.labelled.gathering import gather
from geolip_data.labelled.parts import Part, label_column
from geolip_data.tables.formats import read_parquet_table, reading_as
from geolip_data.tables.table import Table

LABEL_COLUMNS = ("label", "labels", "fine_label")
CHUNK_ROWS = 32


def read_parquet(source: Path, files: list[str], reading: Reading) -> Source:
    """`files` are those that `list_files` found under `source`, if it is a folder."""
    # Pictures beside the data are harmless, but a split made of them must not be passed over.
    for name in files:
        if name.lower().endswith(COMMON_SUFFIXES) and place(name, by_name=False)[0]:
            raise DataError(
                f"{source} holds image files, such as {name}. A source is either class folders "
                "of images or Parquet files, and cannot mix them."
            )
    names = sorted(name for name in files if name.lower().endswith(".parquet"))
    paths, notes = find_shards(source, names, whole=reading.is_whole(source))
    parts: list[Part] = []
    for split in sorted(paths, key=lambda split: split != "train"):
        for table in map(read_parquet_table, paths[split]):
            if (image := table.find("the image column", None, IMAGE_COLUMNS)) is None:
                raise DataError(
                    f"{table.path} needs one of the columns {listing(IMAGE_COLUMNS)}, but has "
                    f"{listing(table.names, most=20)}."
                )
            label = label_column(table, split, parts, reading, [image], LABEL_COLUMNS)
            if label is not None:
                table = _checked(table, label, reading)
            fetch = partial(_images, table.path, table.columns[image].name)
            parts.append(Part(split, table, label, fetch, columns={"image_column": image}))
    return gather(source, parts, reading, notes)


def _checked(table: Table, label: int, reading: Reading) -> Table:
    """With booleans in lower case. An undeclared -1 among 0, 1 and so on may mean no label."""
    columns, cells = list(table.columns), table.text(label)
    if str(columns[label].dtype) == "Boolean":
        columns[label] = [cell.lower() for cell in cells]
    unclear = not (reading.target or reading.like or reading.missing_labels or table.declared)
    if unclear and {"-1", "0"} <= set(cells):
        raise DataError(
            f"{table.where(cells.index('-1'))}: the label -1 could be a class or mean none. Set "
            "data.target=class, or data.missing_labels=[-1]."
        )
    return replace(table, columns=columns)


def _images(path: Path, column: str, rows: np.ndarray) -> Iterator[tuple[str, bytes]]:
    for row, cell in _cells(path, column, rows) if len(rows) else ():
        data = cell.get("bytes") if isinstance(cell, dict) else cell
        if not isinstance(data, bytes):
            raise DataError(
                f"{path}, row {row}: column {column!r} must hold the bytes of an image file, but "
                f"holds {data!r:.60}. Paths and pixel lists are not read."
            )
        yield f"{path}, row {row}", data


def _cells(path: Path, column: str, rows: np.ndarray) -> Iterator[tuple[int, object]]:
    """Read page by page. Polars would hold a row group, which can be the whole file."""
    with (
        reading_as("Parquet", path),
        pq.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file,
    ):
        end = 0
        for group in range(file.num_row_groups):
            start, end = end, end + file.metadata.row_group(group).num_rows
            chunks = file.iter_batches(CHUNK_ROWS, [group], [column], use_threads=False)
            first, last = rows.searchsorted([start, end])
            while first < last:
                cells = next(chunks).column(0)
                stop = rows.searchsorted(start + len(cells))
                for row in rows[first:stop].tolist():
                    yield row, cells[row - start].as_py()
                first, start = stop, start + len(cells)
