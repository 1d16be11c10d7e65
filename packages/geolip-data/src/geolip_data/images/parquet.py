"""Parquet in the Hugging Face image layout. Rows in messages count from 0, as in polars."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa  # type: ignore[import-untyped]
import pyarrow.parquet as pq  # type: ignore[import-untyped]

from geolip_data.core.errors import DataError, first_of, listing
from geolip_data.core.layout import find_shards, place
from geolip_data.core.source import Rows, Source, in_order, tidy
from geolip_data.images.decode import IMAGE_COLUMNS
from geolip_data.images.folders import COMMON_SUFFIXES

LABEL_COLUMNS = ("label", "labels", "fine_label")
MAX_ROWS = 20_000_000
CHUNK_ROWS = 32


def read_parquet(source: Path, files: list[str]) -> Source:
    """`files` are those that `list_files` found under `source`, if it is a folder."""
    # Pictures beside the data are harmless, but a split made of them must not be passed over.
    for name in files:
        if name.lower().endswith(COMMON_SUFFIXES) and place(name, by_name=False)[0]:
            raise DataError(
                f"{source} holds image files, such as {name}. A source is either class folders "
                "of images or Parquet files, and cannot mix them."
            )
    paths, notes = find_shards(source, sorted(n for n in files if n.lower().endswith(".parquet")))
    splits, classes = {}, []
    for split, members in paths.items():
        shards = [_File(path) for path in members]
        origin = first_of(members)
        count = sum(file.count for file in shards)
        if not 0 < count <= MAX_ROWS:
            raise DataError(f"{origin}: {count:,} rows, but a split takes 1 to {MAX_ROWS:,}.")
        labels = [file.labels() for file in shards]
        if all(column.is_null().all() for column in labels):
            if split == "train" or len(paths) == 1:
                raise DataError(f"{origin}: no row has a label (all are empty or -1).")
            notes.append(f"Not used, as they have no labels: the {count:,} rows of {origin}.")
            continue
        for file, column in zip(shards, labels, strict=True):
            if column.has_nulls():
                raise DataError(
                    f"{file.path}, row {column.is_null().arg_max()}: the label is empty or -1, "
                    f"which means unlabelled ({column.null_count():,} such rows). Label or remove "
                    "them. If -1 is a class, give it another name."
                )
        splits[split] = _rows(origin, shards, pl.concat(labels))
        if split == "train":
            declared = [name for file in shards for name in file.classes]
            classes = list(dict.fromkeys(declared + in_order(splits[split].labels)))
    return Source(splits, classes, tuple(notes))


def _rows(origin: str, files: list["_File"], labels: pl.Series) -> Rows:
    def fetch(numbers: np.ndarray) -> Iterator[tuple[str, bytes]]:
        for file in files:
            yield from file.images(numbers[(numbers >= 0) & (numbers < file.count)])
            numbers = numbers - file.count

    return Rows(origin, np.arange(len(labels)), labels.to_numpy(), fetch)


class _File:
    """One Parquet file, with its image and label columns."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with self._reading():
            self.frame = pl.scan_parquet(path.absolute(), glob=False, hive_partitioning=False)
            self.schema = self.frame.collect_schema()
            self.count: int = self.frame.select(pl.len()).collect().item()
            metadata = pl.read_parquet_metadata(path.absolute())
        self.image = self._column(IMAGE_COLUMNS)
        self.label = self._column(LABEL_COLUMNS)
        self.classes = self._declared_classes(metadata.get("huggingface", "{}"))

    def labels(self) -> pl.Series:
        """Each row's class name, or null where it has none."""
        dtype = self.schema[self.label]
        if not (dtype.is_numeric() or dtype in (pl.String, pl.Categorical, pl.Enum, pl.Boolean)):
            if dtype == pl.Null:
                return pl.repeat(None, self.count, dtype=pl.String, eager=True)
            raise DataError(
                f"{self.path}: column {self.label!r} holds {dtype}, not one integer or name a row."
            )
        with self._reading():
            column = self.frame.select(self.label).collect().to_series()
        if dtype.is_float():  # what pandas makes of integers with gaps
            column = column.fill_nan(None)
            self._refuse(column, column % 1 != 0, "is not a whole number")
            column = column.cast(pl.Int64)
        if self.classes and dtype.is_numeric():
            outside = ~column.cast(pl.Float64).is_between(-1, len(self.classes) - 1)
            self._refuse(column, outside, f"is outside the file's {len(self.classes)} class names")
            names = {str(number): name for number, name in enumerate(self.classes)}
        else:
            names = {raw: tidy(raw) for raw in column.cast(pl.String).drop_nulls().unique()}
            names = {raw: name for raw, name in names.items() if name not in ("", "-1")}
        return column.cast(pl.String).replace_strict(names, default=None, return_dtype=pl.String)

    def images(self, rows: np.ndarray) -> Iterator[tuple[str, bytes]]:
        for row, cell in self._cells(rows):
            data = cell.get("bytes") if isinstance(cell, dict) else cell
            name = f"{self.path}, row {row}"
            if not isinstance(data, bytes):
                raise DataError(
                    f"{name}: column {self.image!r} must hold the bytes of an image file, but "
                    f"holds {data!r:.60}. Paths and pixel lists are not read."
                )
            yield name, data

    def _cells(self, rows: np.ndarray) -> Iterator[tuple[int, object]]:
        """Read page by page. Polars would hold a row group, which can be the whole file."""
        if not len(rows):
            return
        with (
            self._reading(),
            pq.ParquetFile(self.path, buffer_size=2**20, pre_buffer=False) as file,
        ):
            end = 0
            for group in range(file.num_row_groups):
                start, end = end, end + file.metadata.row_group(group).num_rows
                chunks = file.iter_batches(CHUNK_ROWS, [group], [self.image], use_threads=False)
                first, last = rows.searchsorted([start, end])
                while first < last:
                    column = next(chunks).column(0)
                    stop = rows.searchsorted(start + len(column))
                    for row in rows[first:stop].tolist():
                        yield row, column[row - start].as_py()
                    first, start = stop, start + len(column)

    def _column(self, accepted: tuple[str, ...]) -> str:
        found = [name for name in self.schema if name.strip().lower() in accepted]
        if len(found) != 1:
            raise DataError(
                f"{self.path} needs exactly one of the columns {listing(accepted)}, but has "
                f"{listing(self.schema, most=20)}."
            )
        return found[0]

    def _declared_classes(self, metadata: str) -> list[str]:
        try:
            feature = json.loads(metadata).get("info", {}).get("features", {}).get(self.label, {})
            names = [tidy(name) for name in feature.get("names") or []]
        except (ValueError, AttributeError, TypeError) as error:
            raise DataError(f"{self.path}: cannot read its Hugging Face metadata.") from error
        # ImageNet has two classes called "crane", which matching by name would merge.
        seen: set[str] = set()
        for number, name in enumerate(names):
            if name in seen:
                names[number] = f"{name} ({number})"
            seen.add(name)
        return names

    def _refuse(self, labels: pl.Series, wrong: pl.Series, reason: str) -> None:
        if wrong.any():
            row = wrong.arg_true()[0]
            raise DataError(f"{self.path}, row {row}: the label {labels[row]} {reason}.")

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (
            OSError,
            pa.ArrowException,
            pl.exceptions.PolarsError,
            pl.exceptions.PanicException,
        ) as error:
            reason = str(error).partition("\n")[0]
            raise DataError(f"{self.path} cannot be read as Parquet: {reason}") from error
