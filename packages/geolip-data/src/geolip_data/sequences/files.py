"""The array files of a source, and their labelled rows, for sequences and images alike."""

from pathlib import Path

import numpy as np

from geolip_data.core.errors import DataError, first_of
from geolip_data.core.layout import Found, existing, find_shards, list_files
from geolip_data.core.source import Rows, tidy
from geolip_data.sequences.arrays import SUFFIXES


def find_arrays(source: str | Path) -> Found:
    path = existing(source)
    names = list_files(path) if path.is_dir() else [path.name]
    if not (names := [name for name in names if name.lower().endswith(SUFFIXES)]):
        raise DataError(f"data.source: found no .npz or .safetensors file at {path}.")
    return find_shards(path, names)


def labels_of(path: Path, arrays: dict[str, np.ndarray]) -> np.ndarray:
    if "labels" not in arrays:
        raise DataError(f"{path} has no array named 'labels'.")
    labels, count = arrays["labels"], len(arrays["features"])
    if labels.shape not in ((count,), (count, 1)) or labels.dtype.kind not in "biufU":
        raise DataError(
            f"{path}: labels must be {count:,} integers, names or floats, one a row, but is "
            f"{labels.dtype} of the shape {labels.shape}."
        )
    return labels.reshape(count)


def as_targets(path: Path, labels: np.ndarray) -> np.ndarray:
    if labels.dtype.kind == "U":
        raise DataError(f"{path}: the labels are names, but this is a regression.")
    with np.errstate(over="ignore"):
        values = labels.astype(np.float32)
    _refuse(path, labels, ~np.isfinite(values), "is not a finite float32")
    return values


def as_classes(path: Path, labels: np.ndarray) -> list[str]:
    if labels.dtype.kind == "f":
        whole = np.isfinite(labels) & (labels == labels.round())
        _refuse(path, labels, ~whole, "is not a class, and this is a classification")
        labels = labels.astype(np.int64)
    return [tidy(label) for label in labels.tolist()]


def _refuse(path: Path, labels: np.ndarray, wrong: np.ndarray, reason: str) -> None:
    if wrong.any():
        raise DataError(f"{path}[{wrong.argmax()}]: the label {labels[wrong.argmax()]} {reason}.")


def as_rows(paths: list[Path], named: list[tuple[str, np.ndarray]], strata: np.ndarray) -> Rows:
    origin = first_of(paths)
    return Rows(origin, np.arange(len(named)), strata, lambda rows: (named[row] for row in rows))
