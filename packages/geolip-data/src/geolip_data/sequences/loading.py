"""Labelled sequences of feature vectors, for classification or regression."""

from typing import Any

import numpy as np
import torch

from geolip_data.core.dataset import Dataset, Split
from geolip_data.core.reading import Reading
from geolip_data.core.selection import select, truth
from geolip_data.labelled.gathering import gather
from geolip_data.sequences.arrays import (
    check_outline,
    check_sequence,
    check_size,
    pad,
    read_arrays,
    unpad,
)
from geolip_data.sequences.files import as_part, find_arrays, labels_of

FEW_VALUES = 20


def load_sequences(source: str, **settings: Any) -> Dataset:
    """Read .npz or safetensors into splits of `features`, `length`, and `label` or `target`.

    Float labels are numbers, unless `target` is `class`. The values are left as they are: `info`
    holds the `mean` and `std` of the training split's real positions, and its `classes`, or its
    `target_mean` and `target_std`. The `settings` are as for `load_images`.
    """
    reading = Reading(**settings)
    paths, notes = find_arrays(source, reading)
    outlines = [check_outline(path) for _, path in paths]
    floats = [labels_of(p, o).dtype.kind == "f" for (_, p), o in zip(paths, outlines, strict=True)]
    check_size(f"{source} as float32", sum(4 * each["features"].size for each in outlines))
    parts = []
    for split, path in paths:
        arrays = read_arrays(path, reading)
        parts.append(as_part(split, path, arrays, unpad(path, arrays)))
    found = gather(source, parts, reading, notes, target="number" if floats[0] else None)
    found = select(source, found, reading)

    width = len(reading.like["mean"]) if reading.like else outlines[0]["features"].shape[2]
    splits = {}
    for split, rows in found.splits.items():
        tensors = pad([check_sequence(name, each, width) for name, each in rows.inputs()])
        splits[split] = Split(tensors | truth(rows.labels, found.classes))
    lengths = torch.cat([split.tensors["length"] for split in splits.values()])
    notes = [f"Up to {int(lengths.max()):,} positions of {width:,} features."]
    if floats[0] and not (reading.like or reading.target):
        notes.append(_regression_note(found.splits["train"].labels))
    info = reading.like or found.info | _feature_statistics(splits["train"])
    return Dataset.of(found, splits, info, notes)


def _feature_statistics(train: Split) -> dict[str, Any]:
    """Over real positions, in two passes of float64 chunks."""
    features, lengths = train.tensors["features"], train.tensors["length"]
    real = torch.arange(features.shape[1]) < lengths[:, None]
    rows = max(1, 2**20 // features[0].numel())
    chunks = list(zip(features.split(rows), real.split(rows), strict=True))
    mean = sum(x[mask].double().sum(0) for x, mask in chunks) / lengths.sum()
    variance = sum((x[mask].double() - mean).square().sum(0) for x, mask in chunks) / lengths.sum()
    std = variance.sqrt().float()
    return {"mean": mean.tolist(), "std": std.where(std > 0, 1.0).tolist()}


def _regression_note(targets: np.ndarray) -> str:
    values = np.unique(targets)
    note = f"Regression, as the labels are floats, from {values[0]:g} to {values[-1]:g}."
    if len(values) <= FEW_VALUES and (values == values.round()).all():
        note += f" If their {len(values)} values are classes, set data.target=class."
    return note
