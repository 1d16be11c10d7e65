"""Labelled texts."""

import unicodedata
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from geolip_data.core.dataset import Dataset, Split
from geolip_data.core.errors import DataError, listing
from geolip_data.core.labels import fold
from geolip_data.core.layout import find_texts
from geolip_data.core.reading import Reading
from geolip_data.core.selection import select, truth
from geolip_data.core.source import Source
from geolip_data.labelled import columns
from geolip_data.labelled.gathering import gather
from geolip_data.labelled.parts import Part, label_column, other_columns, read_tables
from geolip_data.tables.table import SUFFIXES, Table
from geolip_data.text.tokenizer import encode, fit_vocabulary


def load_text(
    source: str | Path,
    *,
    text_column: str | None = None,
    max_length: int = 128,
    vocab_size: int = 20_000,
    **settings: Any,
) -> Dataset:
    """Read labelled texts into splits of `tokens`, padded with 0, and `label` or `target`.

    `settings` are the fields of `Reading`. The tokenizer is fitted on the training split or, with
    `like`, taken from that earlier dataset's `info` along with its classes.
    """
    reading = Reading(**settings)
    if reading.like and "tokenizer" not in reading.like:
        reading = replace(reading, reader=1)
    found = read_texts(source, text_column, reading)
    texts = {name: [text for _, text in rows.inputs()] for name, rows in found.splits.items()}
    info = reading.like or found.info | {
        "tokenizer": reading.reader,
        "vocabulary": fit_vocabulary(texts["train"], vocab_size, reading.reader),
        "max_length": max_length,
    }
    splits, notes, cut = {}, [], 0
    for name, rows in found.splits.items():
        tokens, count = encode(texts[name], info)
        splits[name], cut = (
            Split({"tokens": tokens} | truth(rows.labels, found.classes)),
            cut + count,
        )
    if cut:
        notes.append(f"{cut:,} texts were cut at data.max_length, {info['max_length']} tokens.")
    return Dataset.of(found, splits, info, notes)


def read_texts(source: str | Path, text_column: str | None, reading: Reading) -> Source:
    """The rows of each split, whose inputs are the texts. All copies of a text share a split."""
    files, notes = find_texts(source, SUFFIXES, whole=reading.is_whole(source))
    parts: list[Part] = []
    for split, table in read_tables(files, reading, *columns.TEXT_NAMES, text_column):
        if reading.reader == 1:
            table.declared = {}
        parts.append(part := _part(split, table, parts, text_column, reading))
        if part.label is not None:
            text, label = table.names[part.columns["text_column"]], table.names[part.label]
            notes.append(
                f"{table.path.name}: {len(table):,} rows, with the text in column {text!r} and "
                f"the label in {label!r}."
            )
    found = gather(source, parts, reading, notes, spell=_spelled, cased=lambda _: False)
    if found.classes is not None and reading.like is None and "train" in found.splits:
        found = replace(found, classes=sorted(set(found.splits["train"].labels)))
    found = select(str(source), found, reading)
    if found.classes is not None and reading.like is None:
        sizes = Counter(found.splits["train"].labels).most_common()
        note = f"Classes in train: {listing(f'{label}: {n}' for label, n in sizes)}."
        found = replace(found, notes=(*found.notes, note))
    return found


def _part(
    split: str, table: Table, earlier: list[Part], given: str | None, reading: Reading
) -> Part:
    label = columns.column_if_there(table, reading.label_column)  # a test file may lack it
    if reading.like:
        label = columns.set_column(table, "label_column", reading.label_column, reading)
    text = columns.text_column(table, given, reading, [label, *other_columns(table, reading)])
    label = label_column(table, split, earlier, reading, [text])
    if text == label:
        raise DataError("data.text_column and data.label_column are the same column.")
    texts = table.text(text)

    def fetch(numbers: np.ndarray) -> Iterator[tuple[str, str]]:
        return ((texts[number], texts[number]) for number in numbers)

    keys = np.array([fold(each) for each in texts], dtype=object)
    return Part(split, table, label, fetch, keys != "", {"text": keys}, {"text_column": text})


def _spelled(label: str) -> str:
    return unicodedata.normalize("NFKC", label)
