"""One file of a source, and the columns that give its rows' labels, splits and groups."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from geolip_data.core.errors import DataError, listing
from geolip_data.core.files import read_bytes
from geolip_data.core.labels import fold
from geolip_data.core.layout import split_named
from geolip_data.core.reading import Reading
from geolip_data.core.source import Fetch
from geolip_data.labelled.columns import (
    LABEL_NAMES,
    NoColumn,
    column_if_there,
    only,
    recurs,
    set_column,
)
from geolip_data.tables.table import Table, read_table, separator_named

BINARY = (".parquet", ".xlsx")


@dataclass
class Part:
    """A table whose rows each have an input."""

    split: str
    table: Table
    label: int | None
    """None if it has no labels."""
    fetch: Fetch
    has_input: np.ndarray | None = None
    keys: dict[str, np.ndarray] = field(default_factory=dict)
    """As in `Rows`."""
    columns: dict[str, int] = field(default_factory=dict)
    """That hold the input, by the setting that names each."""
    splits: np.ndarray | None = None
    """Of each row, if they may differ from the table's own."""


def read_tables(
    files: dict[str, list[Path]], reading: Reading, *hints: str | None
) -> Iterator[tuple[str, Table]]:
    """Each file's split and table, train first."""
    known = reading.hints(*LABEL_NAMES, *hints)
    for split in sorted(files, key=lambda split: split != "train"):
        for path in files[split]:
            table = read_table(
                path, separator=reading.separator, header=reading.header, hints=known
            )
            yield split, table


def read_new_table(path: Path, reading: Reading, *hints: str | None) -> Table:
    """A table to predict from. The way in which the model's own was read holds where it fits."""
    separator, header, known = reading.separator, reading.header, reading.hints(*hints)
    if separator and not reading.is_given("separator") and path.suffix.lower() not in BINARY:
        first = read_bytes(path)[:4096].decode(errors="ignore").strip().lower().split("\n")[:20]
        mark = separator_named(separator)
        if not any(mark in line for line in first) or (mark == " " and "," in first[0]):
            separator = None
    if header is None or reading.is_given("header"):
        return read_table(path, separator=separator, header=header, hints=known)
    table = read_table(path, separator=separator, hints=known)
    if known & {name.lower() for name in table.names}:
        return table
    return read_table(path, separator=separator, header=header, hints=known)


def label_column(
    table: Table,
    split: str,
    earlier: list[Part],
    reading: Reading,
    taken: Collection[int | None] = (),
    usual: Collection[str] = LABEL_NAMES,
) -> int | None:
    """None for a file beside the training data that lacks its labels, as a contest's test does."""
    train = earlier[0] if earlier and earlier[0].split == "train" != split else None
    if train and train.label is not None:
        others = {name.lower() for i, name in enumerate(train.table.names) if i != train.label}
        if {name.lower() for name in table.names} <= others:
            return None
    if (found := set_column(table, "label_column", reading.label_column, reading)) is not None:
        return found
    try:
        return only(table, "label_column", usual, recurs, [*taken, *other_columns(table, reading)])
    except NoColumn:
        if train:
            return None
        raise


def other_columns(table: Table, reading: Reading) -> list[int | None]:
    """Those of the splits and the groups."""
    return [split_column(table, reading), group_column(table, reading)]


def split_column(table: Table, reading: Reading) -> int | None:
    given = reading.split_column
    if given and given.lower() == "none":
        return None
    if given:
        return column_if_there(table, given)
    found = table.find("data.split_column", None, ["split"]) if reading.reader > 1 else None
    if found is None or found == column_if_there(table, reading.label_column):
        return None
    return found if any(split_named(fold(cell)) for cell in set(table.text(found))) else None


def group_column(table: Table, reading: Reading) -> int | None:
    return column_if_there(table, reading.group_column)


def splits_of(part: Part, reading: Reading, kept: np.ndarray) -> np.ndarray:
    """Each row's split. A file that is named for val or test needs no column to say so."""
    table, column = part.table, split_column(part.table, reading)
    for key in ("split_column", "group_column") if part.split == "train" else ():
        if reading.is_given(key) and (given := getattr(reading, key)) and given.lower() != "none":
            table.find(f"data.{key}", given)
    if column is None or column == part.label or part.split != "train":
        return np.full(len(table), part.split) if part.splits is None else part.splits
    cells = table.text(column)
    names = {cell: split_named(fold(cell)) or "" for cell in set(cells)}
    splits = np.array([names[cell] for cell in cells])
    if (unknown := kept & (splits == "")).any():
        raise DataError(
            f"{table.where(int(unknown.argmax()))}: the column {table.names[column]!r} has "
            f"{listing([cells[unknown.argmax()]])}, which is not train, val or test. Correct it, "
            "or set data.split_column=none."
        )
    return splits


def groups_of(part: Part, reading: Reading, kept: np.ndarray) -> dict[str, np.ndarray]:
    """The part's keys, with any group first."""
    if (column := group_column(part.table, reading)) is None:
        return part.keys
    name = part.table.names[column]
    groups = np.array([fold(cell) for cell in part.table.text(column)], dtype=object)
    if (empty := kept & (groups == "")).any():
        raise DataError(f"{part.table.where(int(empty.argmax()))}: the group {name!r} is empty.")
    return {name.lower(): groups} | part.keys
