"""Which files of a source are read, and as what."""

import difflib
import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from geolip_data.core import arrays, is_on_hub
from geolip_data.core.errors import DataError, listing
from geolip_data.core.layout import (
    ARRAY_SUFFIXES,
    TABLE_SUFFIXES,
    existing,
    find_shards,
    find_texts,
    is_image,
    list_files,
    place,
)
from geolip_data.core.rows import SPLITS, Source, objects
from geolip_data.portable.pixels import IMAGE_COLUMNS, is_sixteen_bit, to_uint8
from geolip_data.reading import Reading
from geolip_data.sources.builtin import NAMES
from geolip_data.sources.folders import read_folders
from geolip_data.sources.gathering import gather
from geolip_data.sources.metadata import is_metadata, read_metadata
from geolip_data.sources.parts import Part, read_labelled
from geolip_data.sources.roles import classify
from geolip_data.tables import Table


def read_files(source: str, reading: Reading) -> Source:
    if not (is_on_hub(source) or os.path.exists(os.path.expanduser(source))):  # noqa: PTH110, PTH111
        nearest = difflib.get_close_matches(source.lower(), NAMES, n=1)
        built_in = f"neither a built-in name ({', '.join(NAMES)}) nor" * (reading.kind == "images")
        raise DataError(
            f"data.source: {source!r} is {built_in or 'not'} a path that exists"
            + ("." if Path(source).is_absolute() else f" under {Path.cwd()}.")
            + (f" Did you mean {nearest[0]!r}?" if nearest and built_in else "")
        )
    path, whole = existing(source), reading.is_whole(source)
    if reading.kind in ("text", "table"):
        kinds = (TABLE_SUFFIXES, ARRAY_SUFFIXES) if reading.kind == "table" else (TABLE_SUFFIXES,)
        return _read(source, *find_texts(path, *kinds, whole=whole), reading)
    files = list_files(path) if path.is_dir() else [path.name]
    if path.is_file() and is_image(path.name):
        raise DataError(f"data.source: {path} is one image. Give a folder of class folders.")
    packed = [name for name in files if name.lower().endswith(".parquet") and not is_metadata(name)]
    in_folders = reading.kind == "images" and any("/" in name and is_image(name) for name in files)
    stacked = [name for name in files if name.lower().endswith(ARRAY_SUFFIXES) and not in_folders]
    # Pictures beside the data are harmless, but a split made of them must not be passed over.
    loose = next((n for n in files if packed and is_image(n) and place(n, by_name=False)[0]), None)
    if loose and not _lists_images(path / packed[0], reading):
        raise DataError(
            f"{path} holds image files, such as {loose}. A source is either class folders of "
            "images or Parquet files, and cannot mix them."
        )
    if names := (stacked or packed) if reading.kind == "sequences" else (packed or stacked):
        return _read(source, *find_shards(path, sorted(names), whole=whole), reading)
    tables = [name for name in files if name.lower().endswith(TABLE_SUFFIXES) and "/" not in name]
    if path.is_file() or reading.kind == "sequences":
        if not tables:
            raise DataError(f"data.source: found no .npz or .safetensors file or table at {path}.")
        return _read(source, *find_texts(path, TABLE_SUFFIXES, whole=whole), reading)
    if listed := read_metadata(path, files, reading):
        return listed
    folders = {name.rpartition("/")[0] for name in files if is_image(name)}
    lists = (_lists_images(path / name, reading) for name in tables if not is_metadata(name))
    if len(folders) < 4 and any(lists):
        with suppress(DataError if in_folders and not reading.label_column else ()):  # type: ignore[arg-type]
            return _read(source, *find_texts(path, TABLE_SUFFIXES, whole=whole), reading)
    return read_folders(path, files, reading)


def read_array_table(path: Path, reading: Reading) -> Table:
    """The arrays beside `features` are its other columns."""
    if reading.kind == "sequences":
        arrays.check_outline(path)
    extra = (reading.split_column or "split", reading.group_column, reading.time_column)
    found = arrays.read_arrays(path, extra)
    features = found["features"]
    if reading.kind == "table" and features.ndim != 2:
        raise DataError(f"{path}: features has the shape {features.shape}, not (rows, columns).")
    others = {k: _column(path, found, k) for k in found if k not in ("features", "lengths")}
    if reading.kind == "table":
        return Table.of(path, {f"x{n}": x.tolist() for n, x in enumerate(features.T)} | others)
    kind, name, items = "vector", "features", features
    if reading.kind == "images":
        kind, name, items = "image", IMAGE_COLUMNS[0], _pixels(path, features)
    rows = arrays.unpad(path, found | {"features": items}) if items.ndim == 3 else list(items)
    return Table.of(path, {name: [""] * len(rows)} | others, held={0: (kind, objects(rows))})


def _read(source: str, paths: dict[str, list[Path]], notes: list[str], reading: Reading) -> Source:
    parts: list[Part] = []
    target: Any = None
    for split in sorted(paths, key=SPLITS.index):
        for path in paths[split]:
            if path.suffix.lower() not in ARRAY_SUFFIXES:
                parts.append(Part(split, read_labelled(path, reading)))
                continue
            if "labels" not in (shapes := arrays.outline(path)):
                raise DataError(f"{path} has no array named 'labels'.")
            parts.append(Part(split, read_array_table(path, reading)))
            if reading.kind == "sequences" and shapes["labels"].dtype.kind == "f":
                target = "number" if shapes["labels"].size == len(parts[-1].table) else None
    found = gather(source, parts, replace(reading, target=reading.target or target), notes)
    if target and not (reading.like or reading.target):
        found.notes.append("Regression, as the labels are floats. See data.target=class.")
    if reading.kind == "images" and "image" not in {c["kind"] for c in found.info["columns"]}:
        path, names = parts[0].table.path, parts[0].table.names
        raise DataError(f"{path} needs a column of images, but has {listing(names, 20)}.")
    return found


def _lists_images(path: Path, reading: Reading) -> bool:
    with suppress(DataError):
        table = read_labelled(path, reading)
        kinds = classify(table, list(range(len(table.names))), "images")
        return any(kind == ("image", None) and i not in table.held for i, kind in kinds.items())
    return False


def _column(path: Path, found: dict[str, np.ndarray], name: str) -> list[object]:
    """Labels may also be a matrix of zeros and ones, with a column for each."""
    cells, count = found[name], len(found["features"])
    if name == "labels" and cells.ndim == 2 and cells.shape[1] > 1 and np.isin(cells, (0, 1)).all():
        cells = np.array([str(np.flatnonzero(row).tolist()) for row in cells])
    if cells.shape not in ((count,), (count, 1)) or cells.dtype.kind not in "biufU":
        raise DataError(
            f"{path}: {name} must be {count:,} integers, names or floats, one a row, but is "
            f"{cells.dtype} of the shape {cells.shape}."
        )
    if cells.dtype.kind == "f" and (wrong := ~(abs(cells) < 3e38)).any():
        where = f"{path}[{wrong.argmax()}]"
        raise DataError(f"{where}: the label {cells[wrong][0]} is not a finite float32.")
    return cells.reshape(count).tolist()


def _pixels(path: Path, features: np.ndarray) -> np.ndarray:
    if features.ndim not in (3, 4) or not features.size:
        raise DataError(
            f"{path}: features has the shape {features.shape}, not (N, H, W), (N, H, W, C) or "
            "(N, C, H, W)."
        )
    try:
        return features if is_sixteen_bit(features) else to_uint8(features)
    except ValueError as error:
        raise DataError(f"{path} cannot be read as images: {error}.") from error
