"""Text classification data."""

import re
import unicodedata
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from geolip_data.core.dataset import Dataset, Split
from geolip_data.core.errors import DataError, listing
from geolip_data.core.layout import find_texts
from geolip_data.core.selection import require_train
from geolip_data.core.stratify import hold_out, subset
from geolip_data.tables.table import SUFFIXES, read_table
from geolip_data.text.columns import LABEL_NAMES, TEXT_NAMES, choose_columns
from geolip_data.text.tokenizer import encode, fit_vocabulary

MAX_CLASSES = 10_000
_NO_LABEL = {"NA", "N/A", "#N/A", "NaN", "nan", "NULL", "null"}  # as R, Excel and pandas write it

Example = tuple[str, str]  # a text and its label


@dataclass(frozen=True, kw_only=True)
class TextSettings:
    """How `load_text` reads, splits and tokenizes."""

    text_column: str | None = None
    label_column: str | None = None
    separator: str | None = None
    header: int | None = None
    val_fraction: float = 0.1
    test_fraction: float = 0.1
    split_seed: int = 0
    limit: int | None = None
    max_length: int = 128
    vocab_size: int = 20_000


def load_text(
    source: str | Path, *, like: dict[str, Any] | None = None, **settings: Any
) -> Dataset:
    """Read labelled texts into splits of `tokens`, padded with 0, and `label`.

    `settings` are the fields of `TextSettings`. The tokenizer is fitted on the training split or,
    with `like`, taken from that earlier dataset's `info` along with its classes.
    """
    options = TextSettings(**settings)
    splits, notes = read_examples(source, options)
    if like is None:
        require_train(str(source), splits)
        if options.val_fraction and "val" not in splits:
            raise DataError(f"{source} has too few training rows to give a val split.")
    info = like or {
        "classes": sorted({label for _, label in splits["train"]}),
        "vocabulary": fit_vocabulary((text for text, _ in splits["train"]), options.vocab_size),
        "max_length": options.max_length,
    }
    if not 2 <= len(info["classes"]) <= MAX_CLASSES:
        raise DataError(
            f"{source} has {len(info['classes']):,} classes, and needs 2 to {MAX_CLASSES:,}. "
            "Is data.label_column the right one?"
        )

    numbers, built, cut = {name.casefold(): i for i, name in enumerate(info["classes"])}, {}, 0
    for name, rows in splits.items():
        if unknown := sorted({label for _, label in rows if label.casefold() not in numbers}):
            raise DataError(
                f"The {name} split of {source} has labels that training lacks: {listing(unknown)}. "
                f"The classes are {listing(info['classes'])}."
            )
        tokens, count = encode([text for text, _ in rows], info["vocabulary"], info["max_length"])
        labels = torch.tensor([numbers[label.casefold()] for _, label in rows])
        built[name], cut = Split({"tokens": tokens, "label": labels}), cut + count
    if like is None:
        sizes = Counter(label for _, label in splits["train"]).most_common()
        notes.append(f"Classes in train: {listing(f'{label}: {n}' for label, n in sizes)}.")
    if cut:
        notes.append(f"{cut:,} texts were cut at data.max_length, {info['max_length']} tokens.")
    return Dataset(built.get("train"), built.get("val"), built.get("test"), info, tuple(notes))


def read_examples(
    source: str | Path, options: TextSettings
) -> tuple[dict[str, list[Example]], list[str]]:
    """The splits as text, and notes on the reading."""
    found, notes = find_texts(source, SUFFIXES)
    splits = {
        name: [row for file in files for row in _read_file(file, options, notes)]
        for name, files in found.items()
    }
    splits = _keep_apart(_one_spelling(splits, notes), notes)
    total = len({_key(text) for text, _ in splits.get("train", ())})
    for name, fraction in (("test", options.test_fraction), ("val", options.val_fraction)):
        if name not in splits and total and fraction:
            count = max(1, round(fraction * total))
            splits[name], splits["train"] = _cut(splits["train"], count, options.split_seed)
    if options.limit:
        notes.append(f"data.limit keeps at most {options.limit:,} rows a split.")
        for name, rows in splits.items():
            kept = subset(np.array([label for _, label in rows]), options.limit, options.split_seed)
            splits[name] = [row for row, keep in zip(rows, kept, strict=True) if keep]
    return {name: rows for name, rows in splits.items() if rows}, notes


def _read_file(path: Path, options: TextSettings, notes: list[str]) -> list[Example]:
    named = [name.lower() for name in (options.text_column, options.label_column) if name]
    hints = [*TEXT_NAMES, *LABEL_NAMES, *(name for name in named if not name.isdecimal())]
    table = read_table(path, separator=options.separator, header=options.header, hints=hints)
    text, label = choose_columns(table, options.text_column, options.label_column)
    notes += table.notes
    notes.append(
        f"{path.name}: {len(table.rows):,} rows, with the text in column {table.names[text]!r} "
        f"and the label in {table.names[label]!r}."
    )
    labels = (unicodedata.normalize("NFKC", cell) for cell in table.text(label))
    labels = ("" if cell in _NO_LABEL else cell for cell in labels)
    rows = list(zip(table.text(text), labels, strict=True))
    for line, (_, cell) in zip(table.lines, rows, strict=True):
        if re.fullmatch(r"\[.*,.*\]", cell):
            raise DataError(
                f"{path}, line {line}: the label {cell} is a list, and a text takes one."
            )
    if not any(map(all, rows)):
        raise DataError(
            f"{path} has no row with both a {table.names[text]!r} and a {table.names[label]!r}."
        )
    if blank := [line for line, row in zip(table.lines, rows, strict=True) if not all(row)]:
        notes.append(
            f"Skipped {len(blank):,} rows with no text or no label, on lines {listing(blank)}."
        )
    # A spreadsheet may write the class 1 as 1.0 or 1,00.
    return [
        (text, re.sub(r"^(-?\d+)[.,]0{1,2}$", r"\1", label))
        for text, label in rows
        if text and label
    ]


def _one_spelling(splits: dict[str, list[Example]], notes: list[str]) -> dict[str, list[Example]]:
    """Labels that differ only in letter case are one class, under their commonest spelling."""
    usual: dict[str, str] = {}
    for label, _ in Counter(label for rows in splits.values() for _, label in rows).most_common():
        if (kept := usual.setdefault(label.casefold(), label)) != label:
            notes.append(f"The label {label!r} was read as {kept!r}.")
    return {
        k: [(text, usual[label.casefold()]) for text, label in rows] for k, rows in splits.items()
    }


def _keep_apart(splits: dict[str, list[Example]], notes: list[str]) -> dict[str, list[Example]]:
    """Of ready splits, only the last of train, val and test keeps a text that they share."""
    later: set[str] = set()
    apart: dict[str, list[Example]] = {}
    for name in (name for name in ("test", "val", "train") if name in splits):
        apart[name] = [row for row in splits[name] if _key(row[0]) not in later]
        if shared := len(splits[name]) - len(apart[name]):
            notes.append(f"Left {shared:,} rows out of {name}: their text is in a later split too.")
        later |= {_key(text) for text, _ in apart[name]}
    return apart


def _cut(rows: list[Example], count: int, seed: int) -> tuple[list[Example], list[Example]]:
    """`count` different texts, with all their repeats, and the rest."""
    labels = {_key(text): label for text, label in rows}
    mask = hold_out(np.array(list(labels.values())), count, seed)
    held = {key for key, out in zip(labels, mask, strict=True) if out}
    return [r for r in rows if _key(r[0]) in held], [r for r in rows if _key(r[0]) not in held]


def _key(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())
