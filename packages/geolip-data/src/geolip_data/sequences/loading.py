"""Labelled sequences of feature vectors, for classification or regression."""

from typing import Any

import numpy as np
import torch

from geolip_data.core.dataset import Dataset, Split
from geolip_data.core.errors import DataError
from geolip_data.core.selection import Selection, check_classes, require_train
from geolip_data.core.source import Source, in_order
from geolip_data.sequences.arrays import check_sequence, check_size, pad, read_arrays, unpad
from geolip_data.sequences.files import as_classes, as_rows, as_targets, find_arrays, labels_of

FEW_VALUES = 20


def load_sequences(
    source: str,
    *,
    val_fraction: float = 0.1,
    test_fraction: float = 0.1,
    split_seed: int = 0,
    limit: int | None = None,
    like: dict[str, Any] | None = None,
) -> Dataset:
    """Read .npz or safetensors into splits of `features`, `length`, and `label` or `target`.

    Float labels are targets for regression, and any others are classes. The values are left as
    they are: `info` holds the `mean` and `std` of the training split's real positions, and its
    `classes`, or its `target_mean` and `target_std`. The other arguments are as for `load_images`.
    """
    selection = Selection(val_fraction, test_fraction, split_seed, limit)
    paths, notes = find_arrays(source)
    if like is None:
        require_train(source, paths)
    files, size = {}, 0
    for path in (path for members in paths.values() for path in members):
        files[path] = read_arrays(path)
        size += 4 * files[path]["features"].size
        check_size(f"{source} as float32", size)
    sequences = {path: unpad(path, arrays) for path, arrays in files.items()}
    labels = {path: labels_of(path, arrays) for path, arrays in files.items()}
    if like is None:
        first = paths["train"][0]
        width, regression = sequences[first][0].shape[1], labels[first].dtype.kind == "f"
    else:
        width, regression = len(like["mean"]), "classes" not in like

    given, targets = {}, {}
    for split, members in paths.items():
        named = [(f"{p}[{row}]", each) for p in members for row, each in enumerate(sequences[p])]
        if regression:
            targets[split] = np.concatenate([as_targets(path, labels[path]) for path in members])
            strata = np.zeros(len(named))
        else:
            strata = np.array([n for p in members for n in as_classes(p, labels[p])], dtype=object)
        given[split] = as_rows(members, named, strata)
    classes = [] if regression else like["classes"] if like else in_order(given["train"].labels)
    found = Source(given, classes, tuple(notes))
    if not regression:
        check_classes(found, classes, "the model" if like else "the training data")
    chosen, notes = selection.choose(found)

    splits, numbers = {}, {name: number for number, name in enumerate(classes)}
    for split, rows in chosen.items():
        tensors = pad([check_sequence(name, each, width) for name, each in rows.inputs()])
        if regression:
            values = targets[split if split in given else "train"][rows.numbers]
            tensors["target"] = torch.from_numpy(values)
        else:
            tensors["label"] = torch.tensor([numbers[label] for label in rows.labels])
        splits[split] = Split(tensors)
    lengths = torch.cat([split.tensors["length"] for split in splits.values()])
    notes.insert(0, f"Up to {int(lengths.max()):,} positions of {width:,} features.")

    info = like
    if info is None:
        info = _feature_statistics(splits["train"])
        if regression:
            info |= _target_statistics(splits)
            notes.append(_regression_note(targets["train"]))
        else:
            info["classes"] = classes
    return Dataset(splits.get("train"), splits.get("val"), splits.get("test"), info, tuple(notes))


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


def _target_statistics(splits: dict[str, Split]) -> dict[str, float]:
    for name in (name for name in ("train", "val") if name in splits):
        if len((targets := splits[name].tensors["target"]).unique()) < 2:
            raise DataError(
                f"Regression needs two different labels in the {name} split, but every one of its "
                f"{len(targets):,} is {targets[0]:g}. Add rows, or change data.val_fraction."
            )
    targets = splits["train"].tensors["target"].double()
    return {"target_mean": targets.mean().item(), "target_std": targets.std(correction=0).item()}


def _regression_note(targets: np.ndarray) -> str:
    values = np.unique(targets)
    note = f"Regression, as the labels are floats, from {values[0]:g} to {values[-1]:g}."
    if len(values) <= FEW_VALUES and (values == values.round()).all():
        note += f" If their {len(values)} values are classes, save them as integers."
    return note
