"""The labels of all of a source's tables, under one set of names."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from geolip_data.core.errors import DataError, listing
from geolip_data.core.rows import TRAIN
from geolip_data.portable.cells import NO_LABEL
from geolip_data.reading import Reading
from geolip_data.tables import Table
from geolip_data.tables.labels import declared_names, label_cells, marks_between, parts_of

MAX_CLASSES, MAX_LABELS = 100_000, 5_000

Located = Sequence[tuple[Table, list[int]]]  # each table, and its columns of labels


@dataclass(frozen=True)
class Labels:
    """For the rows of all the tables, one after another."""

    target: str
    values: np.ndarray
    present: np.ndarray
    names: list[str] = field(default_factory=list)
    """The classes, and then any labels that a trained model lacks."""
    known: int = 0
    """How many of `names` are classes."""


def read_labels(
    tables: Located,
    given: np.ndarray,
    numbers: Sequence[np.ndarray],
    reading: Reading,
    notes: list[str],
) -> Labels:
    """`numbers` are the first table's columns of numbers, which help tell counts from classes."""
    parts = [_cells(table, columns) for table, columns in tables]
    cells = _without_missing(tables, parts, given, reading, notes)
    first, (index, *more) = tables[0]
    declared, like = [] if more else declared_names(first, index), reading.like
    if like is not None:
        target = "class" if "classes" in like else "labels" if "labels" in like else "number"
    else:
        target = reading.target or ("labels" if more else "")
    target = target or _guess_target(first, index, cells, numbers, reading, notes)
    if target == "number":
        return _numbers(tables, cells, reading)

    distinct = cells.unique(maintain_order=True)
    codes = cells.cast(pl.Enum(distinct)).to_physical().to_numpy()
    if len(distinct) > MAX_CLASSES and target == "class":
        raise _identifier(first, len(distinct), len(cells))
    members = _members(distinct.to_list(), target)
    counts = _counted(members, codes)
    trained = counts if target == "labels" else _counted(members, codes[given == TRAIN])
    spelled, classes = reading.name_classes(counts, trained, declared)
    notes += [f"The label {a!r} was read as {b!r}." for a, b in spelled.items() if a != b][:10]
    place = {name: n for n, name in enumerate(dict.fromkeys([*classes, *spelled.values()]))}
    numbered = [[place[spelled[label]] for label in each] for each in members]
    if target == "class":
        is_cut = like is None and reading.val_fraction and given.max() == TRAIN
        if is_cut and len(trained) > max(20, 0.9 * len(given)):
            raise _identifier(first, len(trained), len(given))
        values = np.array([each[0] if each else -1 for each in numbered])[codes]
        return Labels(target, values, values >= 0, list(place), len(classes))
    if len(place) > MAX_LABELS:
        raise DataError(f"{first.path} has {len(place):,} labels. The limit is {MAX_LABELS:,}.")
    matrix = np.zeros((len(distinct), len(place)), bool)
    for row, each in zip(matrix, numbered, strict=True):
        row[each] = True
    # Where there are no lists, an empty cell is the only way to write that no label applies.
    present = (cells != "").to_numpy()
    if not distinct.str.starts_with("[").any():
        present = np.isin(given, given[present])
    return Labels(target, matrix[codes], present, list(place), len(classes))


def _guess_target(
    table: Table,
    index: int,
    cells: pl.Series,
    numbers: Sequence[np.ndarray],
    reading: Reading,
    notes: list[str],
) -> str:
    own, declared = cells[: len(table)], declared_names(table, index)
    row = own.str.contains(".", literal=True).arg_max()
    where = table.where(row) if row else str(table.path)
    given = cells.set(cells == "", None)
    target, note = reading.choose_target(given, table.names[index], where, numbers)
    if declared and target == "number":
        return "class"
    is_published = table.packed and table.held and not (declared or reading.missing_labels)
    if is_published and {"-1", "0"} <= set(cells.unique()):
        raise DataError(
            f"{table.where((own == '-1').arg_max())}: the label -1 could be a class or mean none. "
            "Set data.target=class, or data.missing_labels=[-1]."
        )
    notes += filter(None, [note])
    return target


def _members(cells: list[str], target: str) -> list[list[str]]:
    """The labels in each of these different cells. A class may come as a list of one."""
    given = [cell for cell in cells if cell]
    if target == "labels":
        marks = marks_between(given) or ";|,"
        return [parts_of(cell, marks) for cell in cells]
    are_lists = all(cell[0] + cell[-1] == "[]" and len(parts_of(cell)) == 1 for cell in given)
    return [parts_of(cell, ";") if are_lists or not cell else [cell] for cell in cells]


def _counted(members: list[list[str]], codes: np.ndarray) -> Counter[str]:
    counts = Counter[str]()
    for labels, size in zip(members, np.bincount(codes).tolist(), strict=False):
        counts.update(dict.fromkeys(labels, size))
    return +counts


def _cells(table: Table, columns: list[int]) -> pl.Series:
    """Columns of zeros and ones become a list of the names of those that have a one."""
    if len(columns) == 1:
        cells = label_cells(table, columns[0])
        is_boolean = table.columns[columns[0]].dtype == pl.Boolean
        return cells.str.to_lowercase() if table.packed and is_boolean else cells  # as on the Hub
    flags = np.stack([table.booleans(index).numbers(0) for index in columns], 1)
    if (wrong := ~np.isin(np.nan_to_num(flags), (0, 1))).any():
        row, column = np.argwhere(wrong)[0]
        raise DataError(f"{table.where(row)}: {table.names[columns[column]]} is not 0 or 1.")
    kinds, codes = np.unique(flags == 1, axis=0, return_inverse=True)
    names = np.array([table.names[index] for index in columns], object)
    is_blank = np.isnan(flags).all(1) & ((flags == 0).any() or np.isnan(flags).all())
    cells = pl.Series([str(names[kind].tolist()) for kind in kinds])[codes]
    return cells.set(pl.Series(is_blank), "")


def _without_missing(
    tables: Located, parts: list[pl.Series], given: np.ndarray, reading: Reading, notes: list[str]
) -> pl.Series:
    """With the labels that stand for none left empty."""
    distinct = pl.concat(parts).unique()
    seen = set(distinct.filter(distinct.is_in(NO_LABEL)))
    missing = set(map(str, reading.missing_labels or ()))
    if reading.missing_labels is None and seen:
        missing = reading.missing(set(distinct) - {""}) & seen
    for number, (table, _) in enumerate(tables):
        if reading.missing_labels is not None or not table.typed:
            parts[number] = parts[number].set(parts[number].is_in(missing), "")
    cells = pl.concat(parts)
    kept = sorted(label for label in seen if (cells == label).any())
    if (gone := sorted(seen - set(kept))) and reading.missing_labels is None:
        notes.append(f"{listing(gone)} means no label. data.missing_labels=[] keeps it.")
    if kept:
        notes.append(f"{listing(kept)} is a class. If it means none, set data.missing_labels.")
    # A published split whose labels are all -1 or ? keeps them secret.
    hidden = cells.is_in(["-1", "?"]).to_numpy()
    is_class = TRAIN in given[hidden] or "-1" in reading.known_labels
    for place in () if is_class else set(given[hidden]):
        if (hidden | (cells == "").to_numpy())[given == place].all():
            cells = cells.set(pl.Series(given == place), "")
    return cells


def _numbers(tables: Located, cells: pl.Series, reading: Reading) -> Labels:
    values, start = [], 0
    for table, (index, *_) in tables:
        gone, start = cells[start : start + len(table)] == "", start + len(table)
        columns = list(table.columns)
        own = columns[index] if columns[index].dtype.is_numeric() else table.cells(index)
        columns[index] = own.set(gone, None)
        values.append(replace(table, columns=columns).numbers(index, reading.notation.decimal))
        if (wrong := abs(values[-1]) > 3e38).any():
            raise DataError(f"{table.where(wrong.argmax())}: the label is not a finite float32.")
    return Labels("number", found := np.concatenate(values), ~np.isnan(found))


def _identifier(table: Table, kinds: int, rows: int) -> DataError:
    return DataError(
        f"{table.path} has {kinds:,} different labels in {rows:,} rows, so the label column looks "
        "like an identifier. Set data.label_column or, if the labels are measurements, "
        "data.target=number."
    )
