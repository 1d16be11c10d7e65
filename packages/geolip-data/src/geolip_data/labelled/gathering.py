"""From the parts of a source to its labelled rows, with a note on all that is left out."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from geolip_data.core.errors import DataError, listing
from geolip_data.core.labels import NO_LABEL, choose_target, in_order, spellings, tidy
from geolip_data.core.layout import remember_whole
from geolip_data.core.reading import Reading
from geolip_data.core.source import Rows, Source, joined
from geolip_data.labelled.parts import Part, group_column, groups_of, split_column, splits_of


def gather(
    source: str | Path,
    parts: list[Part],
    reading: Reading,
    notes: Collection[str] = (),
    *,
    target: str | None = None,
    spell: Callable[[str], str] = tidy,
    cased: Callable[[str], bool] | None = None,
) -> Source:
    """`target` is what this format's labels are, unless the settings or a model say otherwise.

    `spell` writes a label as a class's name. Letter case tells apart only labels that are `cased`:
    by default single letters, as `A` and `a` may look different.
    """
    notes = [*notes, *(note for part in parts for note in part.table.notes)]
    labels = [_class_names(part, spell) for part in parts]
    _drop_missing(parts, labels, reading, notes)
    if is_class := _target(parts, labels, reading, target, notes) == "class":
        declared = [name for part in parts if part.split == "train" for name in _declared(part)]
        known = reading.like["classes"] if reading.like else list(dict.fromkeys(declared))
        cased = cased or (lambda label: len(label) == 1 or reading.reader == 1)
        _one_spelling(labels, known, cased, notes)
    else:
        labels = [_numbers(*pair) for pair in zip(parts, labels, strict=True)]

    pieces = defaultdict(list)
    for part, values in zip(parts, labels, strict=True):
        kept = (values != "") if is_class else ~np.isnan(values)
        if kept.any():
            kept &= True if part.has_input is None else part.has_input
        _note_skipped(part, kept, notes)
        splits, keys = splits_of(part, reading, kept), groups_of(part, reading, kept)
        rows = Rows(str(part.table.path), np.arange(len(values)), values, part.fetch, keys)
        for split in ("train", "val", "test"):
            if (chosen := kept & (splits == split)).any():
                pieces[split].append(rows[chosen])
    found = {split: joined(members) for split, members in pieces.items()}
    _set_aside_hidden(found, reading, notes)
    if not found or (reading.like is None and parts[0].split == "train" and "train" not in found):
        raise DataError(f"{parts[0].table.path} has no row to train on with an input and a label.")

    classes = None
    if is_class:
        seen = in_order(found["train"].labels) if "train" in found and not reading.like else []
        classes = list(dict.fromkeys([*known, *seen]))
    return Source(found, classes, tuple(notes), _remembered(source, parts[0], reading))


def _declared(part: Part) -> list[str]:
    """ImageNet has two classes called "crane", which matching by name would merge."""
    given = () if part.label is None else part.table.declared.get(part.table.names[part.label])
    names: dict[str, None] = {}
    for number, name in enumerate(map(tidy, given or ())):
        names[f"{name} ({number})" if name in names else name] = None
    return list(names)


def _class_names(part: Part, spell: Callable[[str], str]) -> np.ndarray:
    """Empty where a row has none."""
    table, declared = part.table, _declared(part)
    if part.label is None:
        return np.full(len(table), "", dtype=object)
    cells, names = table.text(part.label), {}
    for cell, row in dict(zip(cells[::-1], range(len(cells))[::-1], strict=True)).items():
        name = re.sub(r"^(-?\d+)[.,]0{1,2}$", r"\1", spell(cell))  # a spreadsheet's 1.0 or 1,00
        if re.fullmatch(r"\[.*,.*\]", name) and part.columns:
            raise DataError(f"{table.where(row)}: the label {name:.60} is a list, and not one.")
        if declared and name and not isinstance(table.columns[part.label][row], str):
            if name != "-1" and not (name.isdecimal() and int(name) < len(declared)):
                raise DataError(
                    f"{table.where(row)}: the label {name} is outside the file's "
                    f"{len(declared)} class names."
                )
            name = "" if name == "-1" else declared[int(name)]
        names[cell] = name
    return np.array([names[cell] for cell in cells], dtype=object)


def _drop_missing(
    parts: list[Part], labels: list[np.ndarray], reading: Reading, notes: list[str]
) -> None:
    """Blank the labels that stand for none."""
    seen = {label for values in labels for label in set(values)} - {""}
    missing = NO_LABEL if reading.missing_labels is None else set(map(str, reading.missing_labels))
    if reading.missing_labels is None and reading.reader > 1:
        if all(re.fullmatch("[A-Z]{2}", label) for label in seen - NO_LABEL):  # as EU, NA and SA
            missing = missing - {"NA"}
        missing = missing - set((reading.like or {}).get("classes", ()))
    dropped: set[str] = set()
    for part, values in zip(parts, labels, strict=True):
        if reading.missing_labels is not None or not part.table.typed:
            for label in missing & set(values):
                values[values == label] = ""
                dropped.add(label)
    if dropped and reading.missing_labels is None:
        notes.append(f"{listing(sorted(dropped))} means no label. data.missing_labels=[] keeps it.")
    if kept := sorted((seen & NO_LABEL) - dropped):
        notes.append(f"{listing(kept)} is a class. If it means none, set data.missing_labels.")


def _target(
    parts: list[Part],
    labels: list[np.ndarray],
    reading: Reading,
    usual: str | None,
    notes: list[str],
) -> str:
    if reading.like is not None:
        return "class" if "classes" in reading.like else "number"
    if chosen := reading.target or usual:
        return chosen
    if reading.reader == 1 or any(map(_declared, parts)):
        return "class"
    counts = Counter(label for values in labels for label in values if label)
    table, first = parts[0].table, labels[0].tolist()
    broken = next((row for row, label in enumerate(first) if "." in label), None)
    target, said = choose_target(counts, table.where(broken) if broken else str(table.path))
    notes += said
    return target


def _one_spelling(
    labels: list[np.ndarray], known: list[str], cased: Callable[[str], bool], notes: list[str]
) -> None:
    counts = Counter(label for values in labels for label in values if label)
    names = spellings(counts, known, set(filter(cased, counts)))
    if changed := {label: name for label, name in names.items() if label != name}:
        notes += [f"The label {label!r} was read as {name!r}." for label, name in changed.items()]
        for values in labels:
            values[:] = [changed.get(label, label) for label in values]


def _numbers(part: Part, names: np.ndarray) -> np.ndarray:
    """NaN where a row has none."""
    if part.label is None:
        return np.full(len(part.table), np.nan)
    columns, cells = list(part.table.columns), part.table.text(part.label)
    columns[part.label] = [name and cell for name, cell in zip(names, cells, strict=True)]
    return np.array(replace(part.table, columns=columns).numbers(part.label), dtype=float)


def _note_skipped(part: Part, kept: np.ndarray, notes: list[str]) -> None:
    table = part.table
    if not kept.any():
        notes.append(f"Not used, as they have no labels: the {len(kept):,} rows of {table.path}.")
    elif not kept.all():
        notes.append(
            f"Skipped {(~kept).sum():,} rows of {table.path.name} with no input or no label, on "
            f"{table.unit}s {listing(table.lines[~kept])}."
        )


def _set_aside_hidden(splits: dict[str, Rows], reading: Reading, notes: list[str]) -> None:
    """A published split whose labels are all -1 keeps them secret."""
    used = set((reading.like or {}).get("classes", ()))
    used |= set(splits["train"].labels) if "train" in splits else set()
    for name, rows in list(splits.items()):
        if name != "train" and set(rows.labels) in ({"-1"}, {-1}) and not used & {"-1", -1}:
            del splits[name]
            notes.append(
                f"Not used, as they have no labels: the {len(rows):,} rows of {name} in "
                f"{rows.origin}."
            )


def _remembered(source: str | Path, part: Part, reading: Reading) -> dict[str, Any]:
    table = part.table
    info = remember_whole(source, table.path)
    if part.columns:
        roles = part.columns | {
            "label_column": part.label,
            "split_column": split_column(table, reading),
            "group_column": group_column(table, reading),
        }
        chosen = {role: table.names[index] for role, index in roles.items() if index is not None}
        info["source_table"] = chosen | {"columns": table.names}
    return info
