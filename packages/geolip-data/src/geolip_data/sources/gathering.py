"""From the tables of a source to one set of labelled rows, with a note on all that is left out."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from geolip_data.core.errors import DataError, listing
from geolip_data.core.identity import hash_names
from geolip_data.core.layout import remember_whole, split_named
from geolip_data.core.names import fold
from geolip_data.core.rows import SPLITS, TRAIN, UNKNOWN, Source
from geolip_data.images.survey import survey
from geolip_data.reading import Reading
from geolip_data.sources import roles
from geolip_data.sources.cells import Column, hash_cells, read_cells
from geolip_data.sources.labels import Labels, read_labels
from geolip_data.sources.parts import Part
from geolip_data.sources.plan import Plan, make_plan
from geolip_data.tables.kinds import kind_of

NAMED = 10  # of the images that cannot be read
FEW_INPUTS = 16  # which are too few to hold some out
IN_ORDER = 0.9  # of the steps from one date to another go the same way, in a file in date order

Arrays = dict[str, np.ndarray]


def gather(
    origin: str | Path,
    parts: list[Part],
    reading: Reading,
    notes: Sequence[str] = (),
    lost: int = 0,
) -> Source:
    """`lost` rows were skipped before they got into a table, as the `notes` tell."""
    said = [*notes, *(note for part in parts for note in part.table.notes)]
    first, others = parts[0].table, [part.table for part in parts if part.split != "train"]
    plan = make_plan(first, parts[0].split, others, reading, said)
    info = plan.info | remember_whole(origin, first.path)
    pieces = [_Piece(parts[0], plan.label, reading)]
    for part in parts[1:]:
        if label := roles.later_labels(part.table, part.split, first, plan.label, reading):
            pieces.append(_Piece(part, label, reading))
        else:
            said.append(_no_labels(len(part.table), part.table.path))
    given = np.concatenate([piece.given for piece in pieces])
    numbers = [first.parsed(i).values for i, kind in plan.kinds.items() if kind == ("number", None)]
    labels = read_labels([(p.table, p.label) for p in pieces], given, numbers[:50], reading, said)

    start, complaints = 0, list[str]()
    for piece in pieces:
        piece.read(plan, labels, slice(start, start := start + len(piece.table)), complaints)
    kept = np.concatenate([piece.kept for piece in pieces])
    trains = not reading.like and parts[0].split == "train"
    if not (given[kept] == TRAIN if trains else kept).any():
        raise DataError(f"{first.path} has no row to train on with an input and a label.")
    usable = ~np.concatenate([piece.broken for piece in pieces])[kept]
    skipped = lost + sum(piece.skipped for piece in pieces)
    reasons = [note for note in said if "no label." in note or lost] + complaints
    reading.check_skipped(origin, skipped, skipped + usable.sum(), reasons)

    def joined(field: str) -> Arrays:
        found = [(getattr(piece, field), piece.kept) for piece in pieces if piece.kept.any()]
        shared = (name for name in found[0][0] if all(name in each for each, _ in found))
        return {name: np.concatenate([each[name][mask] for each, mask in found]) for name in shared}

    cells, marks, given = joined("cells"), joined("marks"), given[kept]
    name = _date_order(dates := joined("dates"), given)
    if name and not (reading.time_column or reading.like):
        marks["times"], info["source_table"]["time_column"] = dates[name], name
    if labels.target != "number":
        info["classes" if labels.target == "class" else "labels"] = labels.names[: labels.known]
    if repeats := _repeats_by_chance(cells, info["columns"], given):
        said.append("So few inputs are possible that equal rows are not taken for copies.")
    return Source(
        *(str(origin), cells, joined("hashes"), labels.values[kept], given, labels.names),
        groups=marks.get("groups"),
        times=np.nan_to_num(marks["times"], nan=-1e300) if "times" in marks else None,
        is_dated="times" in marks,
        repeats=repeats,
        usable=usable,
        info=info,
        notes=said + complaints,
    )


class _Piece:
    """What one table gives: its inputs' cells and hashes, and the marks of groups and times."""

    def __init__(self, part: Part, label: list[int], reading: Reading) -> None:
        self.table, self.label, self.reading = part.table, label, reading
        self.given, self.broken = _places(part, reading), np.zeros(len(part.table), bool)
        self.cells: Arrays = {}
        self.hashes: Arrays = {}
        self.marks: Arrays = {}
        self.dates: Arrays = {}

    def read(self, plan: Plan, labels: Labels, span: slice, notes: list[str]) -> None:
        """`span` is where its rows are among the `labels`."""
        table, columns = self.table, plan.info["columns"]
        self.kept, expected = labels.present[span].copy(), np.ones(len(table), bool)
        for place in set(np.unique(self.given)) - {UNKNOWN}:  # a contest's test rows have no labels
            if not self.kept[own := self.given == place].any():
                notes.append(_no_labels(own.sum(), table.path))
                expected &= ~own
        if self.kept.any():
            for column in columns:
                index = roles.input_column(table, column, self.reading, plan.info, self.label)
                self.cells[column["name"]] = self._read(index, column, notes)
            for column in plan.unused:
                with suppress(DataError):  # it only helps to know the row
                    self._read(table.find("", column["name"]) or 0, column, notes)
            if all(column["kind"] in ("text", "image") for column in columns):
                filled = [cells.astype(bool) for cells in self.cells.values()]
                self.kept &= np.any([self.broken, *filled], 0)
            self._read_marks(plan)
            self._check(labels, span, notes)
        if (lacking := expected & ~self.kept).any():
            notes.append(
                f"Skipped {lacking.sum():,} rows of {table.path.name} with no input or no label, "
                f"on {table.unit}s {listing(table.lines[lacking])}."
            )
        self.skipped = int(lacking.sum() + self.broken.sum())

    def _read(self, index: int, column: Column, notes: list[str]) -> np.ndarray:
        cells = read_cells(self.table, index, column, self.reading)
        if column["kind"] == "image":
            wanted = np.where(self.kept, cells, None)  # type: ignore[call-overload]
            cells, errors = survey(wanted, self.table.where, self.reading.cache)
            self.broken[list(errors)] = True
            if named := " ".join([*errors.values()][:NAMED]):
                notes.append(f"Skipped {len(errors):,} as unreadable: {named}")
        if column["kind"] == "date":
            self.dates[column["name"]] = cells
        self.hashes[column["name"]] = hash_cells(self.table, cells, column)
        return cells

    def _read_marks(self, plan: Plan) -> None:
        table, reading = self.table, self.reading
        if (group := roles.named_column(table, "group_column", reading)) is not None:
            names = table.cells(group)
            if (empty := self.kept & (names == "").to_numpy()).any():
                where = table.where(empty.argmax())
                raise DataError(f"{where}: the group {table.names[group]!r} is empty.")
            self.marks["groups"] = hash_names(names.to_numpy())
        time = None if reading.like else roles.named_column(table, "time_column", reading, True)
        if time is not None:
            column = {"name": "", "kind": "date" if kind_of(table, time) == "date" else "number"}
            self.marks["times"] = read_cells(table, time, column, reading)
            plan.info["source_table"]["time_column"] = table.names[time]

    def _check(self, labels: Labels, span: slice, notes: list[str]) -> None:
        table = self.table
        if self.broken.any() and self.broken[self.kept].all():
            raise DataError(f"No image of {table.path} is readable. {notes[-1]}")
        if (unknown := self.kept & (self.given == UNKNOWN)).any():
            column, row = roles.split_column(table, self.reading) or 0, int(unknown.argmax())
            raise DataError(
                f"{table.where(row)}: the column {table.names[column]!r} has "
                f"{table.cells(column)[row]!r}, which is not train, val or test. Correct it, or "
                "set data.split_column=none."
            )
        if labels.target == "class" and labels.known and not self.reading.like:
            used = np.unique(labels.values[span][self.kept])
            if new := [labels.names[number] for number in used[used >= labels.known]]:
                raise DataError(
                    f"{table.path} has labels that training lacks: {listing(new)}. The classes "
                    f"are {listing(labels.names[: labels.known])}."
                )


def _places(part: Part, reading: Reading) -> np.ndarray:
    """Each row's split. A file that is named for val or test needs no column to say so."""
    column = roles.split_column(part.table, reading)
    if column is not None and part.split == "train":
        cells = part.table.cells(column)
        places = {cell: (*SPLITS, None).index(split_named(fold(cell))) for cell in cells.unique()}
        return cells.replace_strict(places).to_numpy().astype(np.int8)
    if part.splits is None:
        return np.full(len(part.table), SPLITS.index(part.split), np.int8)
    return np.fromiter(map(SPLITS.index, part.splits), np.int8)


def _no_labels(count: int, path: Path) -> str:
    return f"Not used, as they have no labels: the {count:,} rows of {path}."


def _date_order(dates: Arrays, given: np.ndarray) -> str | None:
    """The first of these columns that the training rows follow, forwards or backwards."""
    for name, cells in dates.items():
        steps = np.diff(cells[(given == TRAIN) & ~np.isnan(cells)])
        if max((steps > 0).sum(), (steps < 0).sum()) >= max(4, IN_ORDER * np.count_nonzero(steps)):
            return name
    return None


def _repeats_by_chance(cells: Arrays, columns: list[Column], given: np.ndarray) -> bool:
    """Whether so few inputs are possible that rows repeat without being copies.

    Holding out whole inputs would then test a model on what it can never have learnt. Copies show
    in fewer different rows than the same columns give when each is shuffled. A fine scale of
    numbers counts only if the source has splits, since those would lose most of their rows.
    """
    if any(column["kind"] in roles.RICH for column in columns):
        return False
    possible, has_splits, rng = 1.0, np.ptp(given) > 0, np.random.RandomState(0)
    codes, shuffled = np.zeros((2, len(given)), np.int64)
    for values in cells.values():
        distinct, places = np.unique(values, return_inverse=True)
        if values.dtype.kind == "f" and len(finite := distinct[np.isfinite(distinct)]) > 20:
            possible *= np.ptp(finite) / np.diff(finite).min() if has_splits else np.inf
        else:
            possible *= len(distinct)
        if possible > (10 if has_splits else 2) * len(given):
            return False
        codes = codes * len(distinct) + places
        shuffled = shuffled * len(distinct) + rng.permutation(np.sort(places))
    found, expected = (len(np.unique(each)) for each in (codes, shuffled))
    is_chance = found <= FEW_INPUTS or found >= (0.5 if has_splits else 0.9) * expected
    return is_chance and found < 0.8 * len(given)
