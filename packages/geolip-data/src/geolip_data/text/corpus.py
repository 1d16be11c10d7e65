"""A text file as windows of characters, for a language model."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from geolip_data.core.dataset import Dataset, Split
from geolip_data.core.errors import DataError
from geolip_data.core.files import read_text
from geolip_data.core.layout import find_texts, remember_whole
from geolip_data.core.reading import Reading
from geolip_data.core.selection import require_train
from geolip_data.labelled.columns import text_column
from geolip_data.tables.table import read_table

IGNORED = -100  # a target past the end of the text; cross-entropy's own default


def load_corpus(
    source: str | Path,
    *,
    context: int = 128,
    val_fraction: float = 0.1,
    test_fraction: float = 0.1,
    limit: int | None = None,
    like: dict[str, Any] | None = None,
) -> Dataset:
    """Splits of `tokens` and of `targets`, the next character at each position.

    The source is plain text, or Parquet, whose texts are joined by line breaks.
    Missing splits are unbroken stretches: validation is the end of the text, and test comes before.
    The vocabulary is the training split's characters, after id 0, which stands for any other.
    """
    whole = Reading(like=like).is_whole(source)
    found, notes = find_texts(source, (".txt", ".md", ".text"), (".parquet",), whole=whole)
    if like is None:
        require_train(str(source), found)
    texts = {name: "\n".join(map(_read, files)) for name, files in found.items()}
    total = len(texts.get("train", ""))
    for name, fraction in (("val", val_fraction), ("test", test_fraction)):
        if name not in texts and (size := round(fraction * total)):
            texts["train"], texts[name] = texts["train"][:-size], texts["train"][-size:]
    if min(map(len, texts.values())) < 2 or (not like and val_fraction and "val" not in texts):
        raise DataError(f"{source} has too little text for its splits.")

    info = like or remember_whole(source, found["train"][0]) | {
        "vocabulary": ["", *sorted(set(texts["train"]))],
        "max_length": context,
    }
    splits = {}
    notes.append(
        f"Each row is {info['max_length']} characters, of {len(info['vocabulary']) - 1} kinds."
    )
    for name, text in texts.items():
        ids = encode_characters(text, info["vocabulary"])
        if unknown := int((ids == 0).sum()):
            notes.append(f"{unknown:,} characters of {name} are not in the training text.")
        tail = (0, -(len(ids) - 1) % info["max_length"])
        windows = {"tokens": F.pad(ids[:-1], tail), "targets": F.pad(ids[1:], tail, value=IGNORED)}
        splits[name] = Split(
            {k: v.view(-1, info["max_length"])[:limit] for k, v in windows.items()}
        )
    if limit:
        notes.append(f"data.limit keeps the first {limit:,} rows of each split.")
    return Dataset(splits.get("train"), splits.get("val"), splits.get("test"), info, tuple(notes))


def _read(path: Path) -> str:
    if path.suffix.lower() != ".parquet":
        return read_text(path)
    table = read_table(path)
    column = 0 if len(table.names) == 1 else text_column(table, None, Reading(), ())
    cells = table.columns[column].drop_nulls()  # `text` would strip their indents
    if not all(isinstance(cell, str) for cell in cells):
        raise DataError(f"{path}: column {cells.name!r} holds {cells.dtype}, not text.")
    return "\n".join(cells)


def encode_characters(text: str, vocabulary: Sequence[str]) -> Tensor:
    table = np.zeros(0x110000, dtype=np.int32)
    table[[ord(character) for character in vocabulary[1:]]] = np.arange(1, len(vocabulary))
    return torch.from_numpy(table[np.frombuffer(text.encode("utf-32-le", "replace"), np.uint32)])
