"""Which rows of a source go in which split."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from geolip_data.core.errors import DataError, listing
from geolip_data.core.reading import Reading
from geolip_data.core.source import Rows, Source
from geolip_data.core.stratify import hold_out, subset

MAX_CLASSES = 100_000


def select(source: str, found: Source, reading: Reading) -> Source:
    """With the missing splits cut from train, and the rows capped."""
    notes, splits = list(found.notes), dict(found.splits)
    repeated = _keep_apart(splits, notes)
    if reading.like is None:
        require_train(source, splits)
    if found.classes is not None:
        _check_classes(found, reading)
    if "train" in splits:
        _cut(splits, reading)
        if len(splits["train"].keys) > 1:  # they were cut along only one
            repeated += _keep_apart(splits, notes)
    limit, seed = reading.limit, reading.split_seed
    if limit is not None and (largest := max(map(len, splits.values()))) > limit:
        notes.append(f"data.limit keeps {limit:,} rows a split; the largest had {largest:,}.")
        splits = {name: rows[subset(rows.strata, limit, seed)] for name, rows in splits.items()}
    info = found.info | (_about_labels(found.classes, splits) if reading.like is None else {})
    return replace(found, splits=splits, notes=tuple(notes), info=info, repeated=repeated)


def truth(labels: np.ndarray, classes: list[str] | None) -> dict[str, Tensor]:
    """A split's `label`, which numbers the classes, or its `target`."""
    if classes is None:
        return {"target": torch.from_numpy(labels.astype(np.float32))}
    numbers = {name: number for number, name in enumerate(classes)}
    return {"label": torch.tensor([numbers[label] for label in labels])}


def require_train(source: str, splits: Collection[str]) -> None:
    if "train" not in splits:
        raise DataError(
            f"data.source: {source} holds only {listing(splits)} data. "
            "Training needs a file or folder named train."
        )


def _check_classes(found: Source, reading: Reading) -> None:
    classes, owner = found.classes or [], "training" if reading.like is None else "the model"
    if reading.like is None:
        train = found.splits["train"]
        cut = reading.val_fraction and "val" not in found.splits
        kinds = len(set(train.labels))
        if kinds > MAX_CLASSES or (cut and kinds > max(20, 0.9 * len(train))):
            raise DataError(
                f"{train.origin} has {kinds:,} different labels in {len(train):,} rows, so the "
                "label column looks like an identifier. Set data.label_column or, if the labels "
                "are measurements, data.target=number."
            )
    for rows in found.splits.values():
        if unknown := set(rows.labels) - set(classes):
            raise DataError(
                f"{rows.origin} has labels that {owner} lacks: {listing(sorted(unknown))}. "
                f"The classes are {listing(classes)}."
            )
    if len(classes) < 2:
        raise DataError(f"data.source: {owner} has one class, {listing(classes)}, and needs two.")


def _keep_apart(splits: dict[str, Rows], notes: list[str]) -> int:
    """Only the last of train, val and test keeps a text or a group that they share."""
    dropped = 0
    keys = dict.fromkeys(key for rows in splits.values() for key in rows.keys)
    for key in keys if len(splits) > 1 else ():
        later: set[str] = set()
        for name in ("test", "val", "train"):
            if name not in splits or key not in splits[name].keys:
                continue
            shared = np.array([value in later for value in splits[name].keys[key]])
            if shared.any():
                count, splits[name] = int(shared.sum()), splits[name][~shared]
                notes.append(f"Left {count:,} rows out of {name}: a later split has their {key}.")
                dropped += count
            later.update(splits[name].keys[key])
            if not len(splits[name]):
                if name == "train":
                    raise DataError(f"{splits[name].origin}: a later split has every {key} of it.")
                del splits[name]
    return dropped


def _cut(splits: dict[str, Rows], reading: Reading) -> None:
    """Cut the missing splits from train, in turn, each as a fraction of all its rows or groups."""
    rows = splits["train"]
    groups, strata = _groups(rows)
    total, left = len(strata), np.arange(len(strata))
    for name, fraction in reading.fractions.items():
        if name in splits or fraction == 0:
            continue
        held = hold_out(strata[left], max(1, round(fraction * total)), reading.split_seed)
        if held.any():
            splits[name], left = rows[np.isin(groups, left[held])], left[~held]
            splits["train"] = rows[np.isin(groups, left)]
        elif reading.like is None:
            what = f"different values of {next(iter(rows.keys))}" if rows.keys else "rows"
            raise DataError(
                f"{rows.origin} has too few rows for data.{name}_fraction: {total:,} {what} in "
                f"{len(set(strata)):,} classes, and each class keeps one for training."
            )


def _groups(rows: Rows) -> tuple[np.ndarray, np.ndarray]:
    """Each row's group, numbered in order of appearance, and the stratum of each one's last row."""
    if not rows.keys:
        return np.arange(len(rows)), rows.strata
    numbers: dict[str, int] = {}
    groups = np.array([numbers.setdefault(k, len(numbers)) for k in next(iter(rows.keys.values()))])
    last = np.zeros(len(numbers), int)
    np.maximum.at(last, groups, np.arange(len(groups)))
    return groups, rows.strata[last]


def _about_labels(classes: list[str] | None, splits: dict[str, Rows]) -> dict[str, Any]:
    if classes is not None:
        return {"classes": classes}
    for name in (name for name in ("train", "val") if name in splits):
        if len(np.unique(targets := splits[name].labels)) < 2:
            raise DataError(
                f"Regression needs two different labels in the {name} split, but every one of its "
                f"{len(targets):,} is {targets[0]:g}. Add rows, or change data.val_fraction."
            )
    values = truth(splits["train"].labels, None)["target"].double()
    return {"target_mean": values.mean().item(), "target_std": values.std(correction=0).item()}
