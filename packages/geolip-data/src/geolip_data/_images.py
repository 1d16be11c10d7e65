"""Image classification data: find the source, choose the rows, and decode only those."""

import difflib
import math
import os
import statistics
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from geolip_data._builtin import NAMES, read_builtin
from geolip_data._dataset import Dataset, Split
from geolip_data._decode import decode, native_shape
from geolip_data._errors import DataError, listing
from geolip_data._source import Rows, Source
from geolip_data._stratify import hold_out, subset

SHAPE_SAMPLE = 1000
MAX_MIXED_SIDE = 224
MEMORY_SHARE = 0.75


def load_images(
    source: str,
    *,
    cache: Path,
    val_fraction: float = 0.1,
    test_fraction: float = 0.1,
    split_seed: int = 0,
    limit: int | None = None,
    like: dict[str, Any] | None = None,
) -> Dataset:
    """Read a built-in name or a Parquet path into splits of uint8 `image` and int64 `label`.

    Splits that the source lacks are cut from its training rows, stratified and seeded by
    `split_seed`. `limit` caps the rows of each split. Downloads are kept in `cache`.

    `like` is the `info` of an earlier dataset. Images and labels are then brought to its shape
    and classes, and the source needs no training split.
    """
    _check_settings(val_fraction, test_fraction, limit)
    found = _open(os.fspath(source), Path(cache))
    if like is None and "train" not in found.splits:
        raise DataError(
            f"data.source: {source} holds only {listing(found.splits)} data. "
            "Training needs a file or folder named train."
        )
    classes = found.classes if like is None else like["classes"]
    _check_classes(found, classes, "the training data" if like is None else "the model")
    chosen = _cut(found.splits, {"test": test_fraction, "val": val_fraction}, split_seed)
    if like is None and "val" not in chosen:
        raise DataError(f"data.val_fraction must be above 0, since {source} has no val split.")

    notes = list(found.notes)
    if limit is not None and (largest := max(map(len, chosen.values()))) > limit:
        notes.append(f"data.limit keeps {limit:,} rows a split; the largest had {largest:,}.")
        chosen = {k: rows[subset(rows.labels, limit, split_seed)] for k, rows in chosen.items()}
    if like is None and (absent := set(classes) - set(chosen["train"].labels)):
        notes.append(f"No training rows for {listing(sorted(absent))}.")

    shape = _choose_shape(chosen["train"]) if like is None else like["shape"]
    _check_memory(sum(map(len, chosen.values())), shape)
    numbers = {name: number for number, name in enumerate(classes)}
    splits, resized = {}, 0
    for name, rows in chosen.items():
        images, count = decode(rows.images(), len(rows), shape)
        labels = torch.tensor([numbers[label] for label in rows.labels], dtype=torch.int64)
        splits[name] = Split({"image": images, "label": labels})
        resized += count
    if resized:
        notes.append(f"Resized {resized:,} images to {shape[1]}x{shape[2]}.")

    info = like
    if info is None:
        mean, std = _statistics(splits["train"].tensors["image"])
        info = {"shape": shape, "mean": mean, "std": std, "classes": classes}
    return Dataset(splits.get("train"), splits.get("val"), splits.get("test"), info, tuple(notes))


def _check_settings(val_fraction: float, test_fraction: float, limit: int | None) -> None:
    for key, fraction in {"val_fraction": val_fraction, "test_fraction": test_fraction}.items():
        if not 0 <= fraction < 1:
            raise DataError(f"data.{key} must be at least 0 and below 1, but is {fraction}.")
    if val_fraction + test_fraction >= 1:
        raise DataError("data.val_fraction and data.test_fraction must add up to less than 1.")
    if limit is not None and limit < 1:
        raise DataError(f"data.limit must be at least 1, but is {limit}.")


def _open(source: str, cache: Path) -> Source:
    if source in NAMES:
        return read_builtin(source, cache)
    path = os.path.expanduser(source)  # noqa: PTH111 (pathlib raises on an unknown user)
    if os.path.exists(path):  # noqa: PTH110 (pathlib takes "" for the working folder)
        from geolip_data._parquet import read_parquet

        return read_parquet(Path(path))
    nearest = difflib.get_close_matches(source.lower(), NAMES, n=1)
    raise DataError(
        f"data.source: {source!r} is neither a built-in name ({', '.join(NAMES)}) nor a path "
        f"that exists{'' if Path(path).is_absolute() else f' under {Path.cwd()}'}."
        + (f" Did you mean {nearest[0]!r}?" if nearest else "")
    )


def _check_classes(source: Source, classes: list[str], owner: str) -> None:
    for rows in source.splits.values():
        if unknown := set(rows.labels) - set(classes):
            raise DataError(
                f"{rows.origin} has labels that {owner} lacks: {listing(sorted(unknown))}. "
                f"The classes are {listing(classes)}."
            )
    if len(classes) < 2:
        raise DataError(f"data.source: {owner} has one class, {listing(classes)}, and needs two.")


def _cut(given: dict[str, Rows], fractions: dict[str, float], seed: int) -> dict[str, Rows]:
    """Cut the missing splits from train, in turn, each as a fraction of all its rows."""
    splits = dict(given)
    for name, fraction in fractions.items():
        if name in given or "train" not in given or fraction == 0:
            continue
        rows = splits["train"]
        held = hold_out(rows.labels, max(1, round(fraction * len(given["train"]))), seed)
        if not held.any():
            raise DataError(
                f"{rows.origin} has too few rows for data.{name}_fraction: {len(given['train']):,} "
                f"in {len(set(rows.labels)):,} classes, and each class keeps one for training."
            )
        splits[name], splits["train"] = rows[held], rows[~held]
    return splits


def _choose_shape(train: Rows) -> list[int]:
    """The size that most images have, or else a square near the median. Grey only if all are."""
    sample = train[:: math.ceil(len(train) / SHAPE_SAMPLE)]
    sizes = [native_shape(*image)[1:] for image in sample.images()]
    size = statistics.mode(sizes)
    if sizes.count(size) <= len(sizes) / 2:
        side = min(statistics.median_low(map(min, sizes)), MAX_MIXED_SIDE)
        size = (side // 8 * 8 or side,) * 2  # so that patches of 2, 4 and 8 tile it
    _check_memory(len(train), [1, *size])  # before a pass over every image
    has_colour = any(native_shape(*image)[0] == 3 for image in train.images())
    return [3 if has_colour else 1, *size]


def _check_memory(count: int, shape: list[int]) -> None:
    needed = count * math.prod(shape)
    allowed = MEMORY_SHARE * os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if needed > allowed:
        raise DataError(
            f"{count:,} images of {shape[1]}x{shape[2]} need at least {needed / 2**30:,.1f} GiB, "
            f"and the limit on this machine is {allowed / 2**30:,.1f} GiB. Streaming is not "
            "supported yet: set data.limit, or store smaller images."
        )


def _statistics(images: Tensor) -> tuple[list[float], list[float]]:
    """Each channel's mean and standard deviation, from a histogram to avoid a copy in floats."""
    levels = np.arange(256) / 255
    means, stds = [], []
    for channel in images.unbind(1):
        counts = sum(part.flatten().bincount(minlength=256).numpy() for part in channel.split(256))
        mean = np.average(levels, weights=counts)
        std = math.sqrt(np.average((levels - mean) ** 2, weights=counts))
        means.append(round(float(mean), 6))
        stds.append(round(std, 6) or 1.0)  # a constant channel would be divided by zero
    return means, stds
