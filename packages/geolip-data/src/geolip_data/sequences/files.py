"""The array files of a source, and their labelled rows, for sequences and images alike."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from geolip_data.core.errors import DataError
from geolip_data.core.layout import existing, find_shards, list_files
from geolip_data.core.reading import Reading
from geolip_data.labelled.parts import Part
from geolip_data.sequences.arrays import SUFFIXES
from geolip_data.tables.table import Table


def find_arrays(source: str | Path, reading: Reading) -> tuple[list[tuple[str, Path]], list[str]]:
    """Each file's split and path, train first, and notes."""
    path = existing(source)
    names = list_files(path) if path.is_dir() else [path.name]
    if not (names := [name for name in names if name.lower().endswith(SUFFIXES)]):
        raise DataError(f"data.source: found no .npz or .safetensors file at {path}.")
    found, notes = find_shards(path, names, whole=reading.is_whole(source))
    splits = sorted(found, key=lambda split: split != "train")
    return [(split, file) for split in splits for file in found[split]], notes


def labels_of(path: Path, arrays: dict[str, np.ndarray]) -> np.ndarray:
    if "labels" not in arrays:
        raise DataError(f"{path} has no array named 'labels'.")
    return _column(path, arrays, "labels")


def _column(path: Path, arrays: dict[str, np.ndarray], name: str) -> np.ndarray:
    cells, count = arrays[name], len(arrays["features"])
    if cells.shape not in ((count,), (count, 1)) or cells.dtype.kind not in "biufU":
        raise DataError(
            f"{path}: {name} must be {count:,} integers, names or floats, one a row, but is "
            f"{cells.dtype} of the shape {cells.shape}."
        )
    return cells.reshape(count)


def as_part(split: str, path: Path, arrays: dict[str, np.ndarray], rows: list[np.ndarray]) -> Part:
    """The arrays beside `features` are its columns."""
    if (labels := labels_of(path, arrays)).dtype.kind == "f":
        with np.errstate(over="ignore"):
            wrong = ~np.isfinite(labels.astype(np.float32))
        if wrong.any():
            row = wrong.argmax()
            raise DataError(f"{path}[{row}]: the label {labels[row]} is not a finite float32.")
    names = ["labels", *sorted(arrays.keys() - {"features", "labels", "lengths"})]
    columns = [_column(path, arrays, name).tolist() for name in names]

    def fetch(numbers: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
        return ((f"{path}[{number}]", rows[number]) for number in numbers)

    return Part(split, Table(path, names, columns, np.arange(len(rows)), unit="row"), 0, fetch)
