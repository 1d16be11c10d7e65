"""The labels of all of a source's tables, under one set of names."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from geolip_data.core.errors import DataError, listing
from geolip_data.core.rows import TRAIN
from geolip_data.reading import Reading
from geolip_data.sources.cells import decimal_of
from geolip_data.tables import Table
from geolip_data.tables.labels import NO_LABEL, declared_names, label_cells, marks_between, parts_of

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
    """`numbers` are the first table's columns of numbers, which help to tell counts from classes."""
    parts = [_cells(table, columns) for table, columns in tables]
    cells = _without_missing(tables, parts, given, reading, notes)
    (first, (index, *more)), like = tables[0], reading.like
    declared = [] if more else declared_names(first, index)
    target = reading.target or ("labels" if more else None)
    if like is not None:
        target = "class" if "classes" in like else "labels" if "labels" in like else "number"
    if target is None:
        row = parts[0].str.contains(".", literal=True).arg_max()
        where = first.where(row) if row else str(first.path)
        target, note = reading.choose_target(
            cells.set(cells == "", None), first.names[index], where, numbers
        )
        if declared and target == "number":
            target, note = "class", ""
        if (
            first.packed
            and first.held
            and not declared
            and not reading.missing_labels
            and {"-1", "0"} <= set(cells.unique())
        ):
            raise DataError(
                f"{first.where((parts[0] == '-1').arg_max())}: the label -1 could be a class or mean "
                "none. Set data.target=class, or data.missing_labels=[-1]."
            )
        notes += filter(None, [note])
    if target == "number":
        return _numbers(tables, cells, reading)

    distinct = cells.unique(maintain_order=True)
    codes = cells.cast(pl.Enum(distinct)).to_physical().to_numpy()
    sizes, in_train = (
        np.bincount(some, minlength=len(distinct)) for some in (codes, codes[given == TRAIN])
    )
    if len(distinct) > MAX_CLASSES and target == "class":
        raise _identifier(first, len(distinct), len(cells))
    marks = marks_between({c: 1 for c in distinct if c}) or ";|," if target == "labels" else ""
    is_list = target == "labels" or all(
        c[0] + c[-1] == "[]" and len(parts_of(c)) == 1 for c in distinct if c
    )
    members = [
        parts_of(cell, marks or ";") if is_list else [cell] * bool(cell) for cell in distinct
    ]
    counts, trained = Counter[str](), Counter[str]()
    for labels, size, seen in zip(members, sizes.tolist(), in_train.tolist(), strict=True):
        counts.update(dict.fromkeys(labels, size))
        trained.update(dict.fromkeys(labels, size if target == "labels" else seen))
    spelled, classes = reading.name_classes(counts, +trained, declared)
    changed = [
        f"The label {old!r} was read as {new!r}." for old, new in spelled.items() if old != new
    ]
    notes += changed[:10]
    place = {name: n for n, name in enumerate(dict.fromkeys([*classes, *spelled.values()]))}
    if target == "class":
        values = np.array([place[spelled[each[0]]] if each else -1 for each in members])[codes]
        rows, kinds = (given == TRAIN).sum(), len(+trained)
        if (
            like is None
            and reading.val_fraction
            and kinds > max(20, 0.9 * rows)
            and given.max() == TRAIN
        ):
            raise _identifier(first, kinds, rows)
        return Labels(target, values, values >= 0, list(place), len(classes))
    if len(place) > MAX_LABELS:
        raise DataError(
            f"{first.path} has {len(place):,} labels, over the limit of {MAX_LABELS:,}."
        )
    matrix = np.zeros((len(distinct), len(place)), bool)
    for row, labels in zip(matrix, members, strict=True):
        row[[place[spelled[label]] for label in labels]] = True
    # Where there are no lists, an empty cell is the only way to write that no label applies.
    present = [
        (part != "") | (not part.str.starts_with("[").any() and (part != "").any())
        for part in parts
    ]
    return Labels(target, matrix[codes], pl.concat(present).to_numpy(), list(place), len(classes))


def _cells(table: Table, columns: list[int]) -> pl.Series:
    """Columns of zeros and ones become a list of the names of those that have a one."""
    if len(columns) == 1:
        cells = label_cells(table, columns[0])
        is_lower = (
            table.packed and table.columns[columns[0]].dtype == pl.Boolean
        )  # as the Hub has it
        return cells.str.to_lowercase() if is_lower else cells
    flags = np.stack([table.booleans(index).numbers(0) for index in columns], 1)
    if (wrong := ~np.isin(np.nan_to_num(flags), (0, 1))).any():
        row, column = np.argwhere(wrong)[0]
        raise DataError(
            f"{table.where(row)}: the label {table.names[columns[column]]} is not 0 or 1."
        )
    kinds, codes = np.unique(flags == 1, axis=0, return_inverse=True)
    names = np.array([table.names[index] for index in columns], object)
    return pl.Series([str(names[kind].tolist()) for kind in kinds])[codes]


def _without_missing(
    tables: Located, parts: list[pl.Series], given: np.ndarray, reading: Reading, notes: list[str]
) -> pl.Series:
    """With the labels that stand for none left empty, in `parts` too."""
    distinct = pl.concat(parts).unique()
    seen = set(distinct.filter(distinct.is_in(NO_LABEL)))
    missing = set(map(str, reading.missing_labels or ()))
    if reading.missing_labels is None and seen:
        missing = reading.missing(set(distinct) - {""}) & seen
    for number, (table, _) in enumerate(tables):
        if reading.missing_labels is not None or not table.typed:
            parts[number] = parts[number].set(parts[number].is_in(missing), "")
    cells = pl.concat(parts)
    kept = {label for label in seen if (cells == label).any()}
    if seen - kept and reading.missing_labels is None:
        notes.append(
            f"{listing(sorted(seen - kept))} means no label. data.missing_labels=[] keeps it."
        )
    if kept:
        notes.append(
            f"{listing(sorted(kept))} is a class. If it means none, set data.missing_labels."
        )
    # A published split whose labels are all -1 keeps them secret.
    hidden = (cells == "-1").to_numpy()
    for place in (
        set(given[hidden]) if not (TRAIN in given[hidden] or "-1" in reading.known_labels) else ()
    ):
        if (hidden | (cells == "").to_numpy())[given == place].all():
            cells = cells.set(pl.Series(given == place), "")
    return cells


def _numbers(tables: Located, cells: pl.Series, reading: Reading) -> Labels:
    values, start = [], 0
    for table, (index, *_) in tables:
        gone, start = cells[start : start + len(table)] == "", start + len(table)
        own = (
            table.columns[index] if table.columns[index].dtype.is_numeric() else table.cells(index)
        )
        columns = [
            own.set(gone, "" if own.dtype == pl.String else None) if i == index else c
            for i, c in enumerate(table.columns)
        ]
        values.append(replace(table, columns=columns).numbers(index, decimal_of(reading)))
        if (wrong := abs(values[-1]) > 3e38).any():
            raise DataError(f"{table.where(wrong.argmax())}: the label is not a finite float32.")
    return Labels("number", found := np.concatenate(values), ~np.isnan(found))


def _identifier(table: Table, kinds: int, rows: int) -> DataError:
    return DataError(
        f"{table.path} has {kinds:,} different labels in {rows:,} rows, so the label column looks "
        "like an identifier. Set data.label_column or, if the labels are measurements, "
        "data.target=number."
    )
