"""A text file as windows of characters, for a language model."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from geolip_data.core.dataset import Dataset
from geolip_data.core.errors import DataError
from geolip_data.core.files import read_text
from geolip_data.core.identity import hash_bytes
from geolip_data.core.layout import find_texts, remember_whole
from geolip_data.core.rows import SPLITS, Rows, Source, objects
from geolip_data.core.split import Split
from geolip_data.core.splitting import Fold
from geolip_data.reading import reading_with

IGNORED = -100  # a target past the end of the text; cross-entropy's own default
# It ends with a line or else a word, so an edit changes only the passages around it.
PASSAGE = re.compile(r"(?s).{48,512}?\n|.{48,256}?\s|.{1,48}")
FEWEST = 10  # different passages. A text that repeats fewer is split as if all differed.


def load_corpus(
    source: str | Path, *, context: int = 128, limit: int | None = None, **settings: Any
) -> Dataset:
    """Splits of `tokens` and of `targets`, the next character at each position.

    The source is plain text, or Parquet, whose texts are joined by line breaks. Its rows are short
    passages, of which the last are held out. `settings` are as for `load_images`. The vocabulary is
    the training split's characters, after id 0, which stands for any other.
    """
    reading = reading_with(kind="corpus", **settings)
    like, whole = reading.like, reading.is_whole(source)
    files, notes = find_texts(source, (".txt", ".md", ".text"), (".parquet",), whole=whole)
    if like is None and "train" not in files:
        raise DataError(f"{source} has no text to train on, in a file or folder named train.")
    whole_texts = {name: "\n".join(map(_read, each)) for name, each in files.items()}
    found = passages_of(str(source), whole_texts)
    found.notes += notes
    chosen = reading.select(found)
    texts = {name: "".join(rows.columns["text"]) for name, rows in chosen.splits.items()}
    if min(map(len, texts.values()), default=0) < 2:
        raise DataError(f"{source} has too little text for its splits.")
    info = like or remember_whole(source, files["train"][0]) | {
        "vocabulary": ["", *sorted(set(texts["train"]))],
        "max_length": context,
    }
    splits, length = {}, info["max_length"]
    found.notes.append(f"Each row is {length} characters, of {len(info['vocabulary']) - 1} kinds.")
    for name, text in texts.items():
        ids = encode_characters(text, info["vocabulary"])
        if unknown := int((ids == 0).sum()):
            found.notes.append(f"{unknown:,} characters of {name} are not in the training text.")
        tail = (0, -(len(ids) - 1) % length)
        windows = {"tokens": F.pad(ids[:-1], tail), "targets": F.pad(ids[1:], tail, value=IGNORED)}
        splits[name] = Split({k: v.view(-1, length)[:limit] for k, v in windows.items()})
    if limit:
        found.notes.append(f"data.limit keeps the first {limit:,} rows of each split.")
    if "train" in splits:
        train, count = chosen.splits["train"], len(splits["train"])
        chosen.folds = [_as_windows(fold, train, length, count) for fold in chosen.folds]
    data = Dataset.of(found, chosen, splits, info)
    assert data.identity
    scored_on = data.identity.scored_on + (f"/{limit * length}" if limit else "")
    return replace(data, examples=(), identity=replace(data.identity, scored_on=scored_on))


def _as_windows(fold: Fold, train: Rows, length: int, count: int) -> Fold:
    """A window is in the part of the fold that has the passage at its middle."""
    ends = np.cumsum([len(passage) for passage in train.columns["text"]])
    middles = np.minimum(np.arange(count) * length + length // 2, ends[-1] - 1)
    passages = ends.searchsorted(middles, "right")
    return np.flatnonzero(np.isin(passages, fold[0])), np.flatnonzero(np.isin(passages, fold[1]))


def passages_of(origin: str, texts: Mapping[str, str]) -> Source:
    """From the text of each split."""
    parts = {SPLITS.index(name): PASSAGE.findall(text) for name, text in texts.items()}
    passages = objects([passage for each in parts.values() for passage in each])
    given = np.repeat(list(parts), [len(each) for each in parts.values()])
    ids = hash_bytes(passage.encode(errors="replace") for passage in passages)
    order = np.arange(len(ids), dtype=float)
    repeats = len(np.unique(ids)) < min(FEWEST, len(ids))
    columns, hashes = {"text": passages}, {"text": ids}
    return Source(origin, columns, hashes, 0 * order, given, times=order, repeats=repeats)


def _read(path: Path) -> str:
    if path.suffix.lower() != ".parquet":
        return read_text(path)
    from geolip_data.sources.roles import lone_column  # which needs polars
    from geolip_data.tables import read_table

    column = lone_column(table := read_table(path), "text")
    cells = table.columns[column].drop_nulls()  # `text` would strip their indents
    if not all(isinstance(cell, str) for cell in cells):
        raise DataError(f"{path}: column {cells.name!r} holds {cells.dtype}, not text.")
    return "\n".join(cells)


def encode_characters(text: str, vocabulary: Sequence[str]) -> Tensor:
    table = np.zeros(0x110000, dtype=np.int32)
    table[[ord(character) for character in vocabulary[1:]]] = np.arange(1, len(vocabulary))
    return torch.from_numpy(table[np.frombuffer(text.encode("utf-32-le", "replace"), np.uint32)])
