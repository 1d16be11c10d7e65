"""The one way from a source to its splits: read the rows, choose them, and encode those."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from geolip_data.core.dataset import Dataset, truth
from geolip_data.core.errors import DataError, listing
from geolip_data.core.rows import TRAIN, Rows, Source
from geolip_data.core.split import Split
from geolip_data.core.splitting import Selection
from geolip_data.inputs import fit_inputs, inputs_of
from geolip_data.portable.fields import check_familiar, named_categories
from geolip_data.reading import Reading, reading_with
from geolip_data.sources.builtin import NAMES, read_builtin

# The column and the input of a model that reads nothing else.
LONE = {
    "images": ("image", "image", "pixels"),
    "text": ("text", "text", "tokens"),
    "sequences": ("features", "vector", "vectors"),
}


def load_images(source: str | Path, *, cache: Path, **settings: Any) -> Dataset:
    """Read a built-in name, folders, a table or arrays as uint8 `image`, and `label` or `target`.

    `settings` are the fields of `Reading`. Splits that the source lacks are cut from its training
    rows, and a fraction of 0 leaves that split None. With `like`, the `info` of an earlier dataset,
    images and labels are brought to its shape and classes, and no training split is needed.
    Downloads, and images that are streamed, are kept in `cache`.
    """
    return load(source, reading_with(kind="images", cache=Path(cache), **settings))


def load_text(source: str | Path, **settings: Any) -> Dataset:
    """Likewise for labelled texts, as `tokens` that are padded with 0."""
    return load(source, reading_with(kind="text", **settings))


def load_sequences(source: str | Path, **settings: Any) -> Dataset:
    """Likewise for sequences of vectors, as `features` and `length`."""
    return load(source, reading_with(kind="sequences", **settings))


def load(source: str | Path, reading: Reading, *, preview: bool = False) -> Dataset:
    """The splits of a `preview` hold only their labels."""
    like = reading.like
    if like is not None and "inputs" not in like:
        reading = replace(reading, like=lone_input(reading.kind) | like)
    found = read_source(os.fspath(source), reading)
    if like is None and not (found.given == TRAIN).any():
        raise DataError(f"{source} has no rows to train on, in a file or folder named train.")
    if like is None and len(found.names) == 1:
        raise DataError(f"{source} has one class, {listing(found.names)}, and needs two.")
    chosen = reading.select(found)
    info = reading.like or found.info | _about_labels(found, chosen)
    for rows in chosen.splits.values() if like is not None else ():
        _check_known(found, rows, reading.known_labels)
    inputs, splits = [], {}
    if like is None and not preview:
        inputs = fit_inputs(info, chosen.splits["train"].columns, reading, found.notes)
    elif not preview:
        inputs = inputs_of(info, reading)
    for name, rows in chosen.splits.items():
        if inputs and reading.history.wanted and not reading.history.is_own:
            for feature in named_categories(info):
                check_familiar(feature, rows.columns[feature["name"]])
        parts = {key: part for each in inputs for key, part in each.encode(rows.columns).items()}
        labels = rows.labels
        if like is not None and labels.ndim == 2:
            labels = labels[:, : len(reading.known_labels)]
        splits[name] = Split(parts | truth(labels))
    data = Dataset.of(found, chosen, splits, like or info)
    kinds = {column["name"]: column["kind"] for column in info["columns"]}
    kept = [k for k in kinds if reading.history.wanted or kinds[k] in ("text", "image")]
    cells = {name: {k: rows.columns[k] for k in kept} for name, rows in chosen.splits.items()}
    data = replace(data, cells=cells)
    return data if preview else reading.finished(data, chosen)


def read_source(source: str, reading: Reading) -> Source:
    if source in NAMES and reading.kind == "images":
        return read_builtin(source, reading)
    if source == NAMES[0] and not Path(source).exists():  # which is the default
        raise DataError(f"The {reading.kind} task needs your data: set data.source to its path.")
    from geolip_data.sources.files import read_files  # which needs polars

    return read_files(source, reading)


def lone_input(task: str, name: str | None = None) -> dict[str, Any]:
    """The part of `info` that says what is read, for a task's one usual column."""
    usual, kind, reader = LONE[task]
    name = name or usual
    columns = [{"name": name, "kind": kind}]
    return {"columns": columns, "inputs": {reader: [name]}, "source_table": {"columns": []}}


def _about_labels(found: Source, chosen: Selection) -> dict[str, Any]:
    train = chosen.splits["train"].labels
    if found.names:
        seen = np.flatnonzero(train.any(0)) if train.ndim == 2 else train
        if absent := sorted(np.delete(found.names, np.unique(seen))):
            found.notes.append(f"No training rows for {listing(absent)}.")
        if train.ndim == 2:
            return {"label_shares": train.mean(0).tolist()}
        return {"class_shares": (np.bincount(train, None, len(found.names)) / len(train)).tolist()}
    for name, rows in chosen.splits.items():
        if name != "test" and len(np.unique(rows.labels)) < 2:
            raise DataError(
                f"Regression needs two different labels in the {name} split, but every one of its "
                f"{len(rows):,} is {rows.labels[0]:g}. Add rows, or change data.val_fraction."
            )
    values = truth(train)["target"].double()
    return {"target_mean": values.mean().item(), "target_std": values.std(correction=0).item()}


def _check_known(found: Source, rows: Rows, known: list[str]) -> None:
    used = np.flatnonzero(rows.labels.any(0)) if rows.labels.ndim == 2 else np.unique(rows.labels)
    if known and (new := [found.names[number] for number in used[used >= len(known)]]):
        raise DataError(
            f"{found.origin} has labels that the model lacks: {listing(new)}. The classes are "
            f"{listing(known)}."
        )
