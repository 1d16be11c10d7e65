"""Labelled texts and images, as a frozen encoder's states."""

import hashlib
import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from geolip_data.core.dataset import Dataset, Split
from geolip_data.core.reading import Reading
from geolip_data.core.selection import truth
from geolip_data.encoders.cache import encode_split
from geolip_data.encoders.frozen import FrozenEncoder
from geolip_data.text.loading import read_texts


def load_encoded_text(
    source: str,
    encoder: FrozenEncoder,
    cache: Path,
    *,
    text_column: str | None,
    max_length: int,
    **settings: Any,
) -> Dataset:
    reading = Reading(**settings)
    found = read_texts(source, text_column, reading)
    info = reading.like or found.info | {"max_length": max_length}
    splits: dict[str, Split] = {}
    cut = 0
    for name, rows in found.splits.items():
        ids, count = encoder.tokenize([text for _, text in rows.inputs()], info["max_length"])
        splits[name] = encode_split(
            cache,
            encoder.digest + hashlib.sha256(json.dumps(ids).encode()).hexdigest(),
            len(ids),
            lambda some, ids=ids: encoder.text_states(ids[some.start : some.stop]),  # type: ignore[misc]
            truth(rows.labels, found.classes),
        )
        cut += count
    notes = [f"{cut:,} texts reach data.max_length, {info['max_length']} tokens."] if cut else []
    return _pinned(Dataset.of(found, splits, info, notes), encoder)


def encode_images(data: Dataset, encoder: FrozenEncoder, cache: Path) -> Dataset:
    """`data` is what `load_images` gives."""

    def encoded(split: Split | None) -> Split | None:
        if split is None:
            return None
        key = "label" if "classes" in data.info else "target"
        return encode_split(
            cache,
            encoder.digest + split.fingerprint(),
            len(split),
            lambda some: encoder.image_states(split._select(torch.tensor(some))["image"]),
            {key: torch.cat([batch[key] for batch in split.batches(256)])},
        )

    train, val, test = map(encoded, (data.train, data.val, data.test))
    return _pinned(replace(data, train=train, val=val, test=test), encoder)


def _pinned(data: Dataset, encoder: FrozenEncoder) -> Dataset:
    if "encoder" in data.info:
        return data
    assert data.train
    width = data.train.sample(1)["states"].shape[-1]
    return replace(data, info=data.info | encoder.pin | {"width": width})
