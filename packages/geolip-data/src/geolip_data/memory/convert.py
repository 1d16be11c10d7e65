"""What `data=` takes, as the content of the files that the loaders read."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from geolip_data.core.errors import DataError, listing
from geolip_data.core.layout import SPLITS, is_image
from geolip_data.core.vectors import padded, to_numpy
from geolip_data.memory.columns import (
    Columns,
    cells_of,
    columns_of,
    find_column,
    first_cell,
    is_frame,
    is_image_like,
)
from geolip_data.portable.pixels import IMAGE_COLUMNS, native, to_uint8
from geolip_data.reading import MUTANT_COLUMNS

# The columns of a Parquet file, or the arrays of an .npz. An array in a column is an image.
Content = Columns | dict[str, np.ndarray]
NESTED = (np.ndarray, list, tuple)


def as_files(data: Any) -> dict[str, Content]:
    """The content of each file, by its relative path."""
    if not isinstance(data, Mapping):
        return _split_files("data", data)
    names = [SPLITS.get(str(key).lower()) for key in data]
    if not names or None in names or len(set(names)) < len(names):
        raise DataError(f"A dict needs one key a split, but has {listing(data) or 'none'}.")
    files: dict[str, Content] = {}
    for split, (key, part) in zip(map(str, names), data.items(), strict=True):
        try:
            # In a folder, since the protein loader takes a file's name for that of its assay.
            files |= {f"{split}/{name}": each for name, each in _split_files(split, part).items()}
        except DataError as error:
            raise DataError(f"In {key!r}: {error}") from error
    if len({Path(name).suffix for name in files}) > 1:
        raise DataError("Some splits are arrays of one shape, and others are not. Make them alike.")
    return files


def _split_files(stem: str, data: Any) -> dict[str, Content]:
    if isinstance(data, list) and data and all(map(is_frame, data)):
        digits = len(str(len(data)))
        return {
            f"assay-{number:0{digits}}.parquet": _table(columns_of(frame))
            for number, frame in enumerate(data, 1)
        }
    if is_frame(data):
        content = _frame(columns_of(data), None)
    elif isinstance(data, tuple) and len(data) == 2:
        inputs, labels = data[0], _labels(data[1])
        content = _frame(columns_of(inputs), labels) if is_frame(inputs) else _pair(inputs, labels)
    else:
        texts = cells_of(data)
        if texts and not isinstance(first_cell(texts), str):
            raise DataError(f"Got rows of {type(first_cell(texts)).__name__} without labels.")
        content = _table({"text": texts})
    is_array = isinstance(content.get("features"), np.ndarray)
    return {stem + (".npz" if is_array else ".parquet"): content}


def _frame(columns: Columns, labels: list[Any] | None) -> Content:
    """Sequences with nothing beside them but their labels become arrays. All else is a table."""
    features = find_column(columns, ["features"])
    if features and isinstance(first_cell(columns[features]), NESTED):
        if lengths := find_column(columns, ["lengths", "length"]):
            columns[features] = list(map(_unpadded, columns[features], columns.pop(lengths)))
        if len(columns) + (labels is not None) <= 2:
            rows = columns.pop(features)
            if not (labels or columns):
                raise DataError("Name one column 'label'. Beside the inputs there is none.")
            return _pair(rows, labels or _labels(*columns.values()))
    if labels is not None:
        is_assay = find_column(columns, MUTANT_COLUMNS) and "text" not in columns
        name = "score" if is_assay else "label"
        if find_column(columns, [name]):
            raise DataError(f"X has a column {name!r} already. Drop it, or give the frame alone.")
        _check_lengths(len(next(iter(columns.values()), [])), len(labels))
        columns[name] = labels
    images = {k: _images(cells) for k, cells in columns.items() if _holds_images(k, cells)}
    others = {name: cells for name, cells in columns.items() if name not in images}
    return images | (_table(others) if others or not images else {})


def _holds_images(name: str, cells: list[Any]) -> bool:
    """Not captions or URLs, which are never fetched."""
    cell, is_named = first_cell(cells), name.lower() in IMAGE_COLUMNS
    is_path = isinstance(cell, str) and "://" not in cell and is_image(cell)
    return is_image_like(cell) or (is_named and (is_path or isinstance(cell, NESTED)))


def _unpadded(row: Any, length: Any) -> Any:
    if not (isinstance(row, NESTED) and isinstance(length, int) and 0 < length <= len(row)):
        raise DataError(f"The length {length} does not fit its row of features.")
    return row[:length]


def _labels(values: Any) -> list[Any]:
    """Several labels a row, as lists or as columns of zeros and ones, become the text of a list."""
    names = None
    if is_frame(values):
        names = list(columns := columns_of(values))
        values = np.array([*columns.values()], object).T if names[1:] else values[values.columns[0]]
    cells = cells_of(values)
    rows = [list(cell) for cell in cells if isinstance(cell, (*NESTED, set))]
    if (widths := set(map(len, rows))) - {1}:
        if len(widths) == 1 and all(each in (0, 1) for row in rows for each in row):
            rows = [[(names or range(len(row)))[n] for n in np.flatnonzero(row)] for row in rows]
        if len(rows) < len(cells) or any(isinstance(each, float) for row in rows for each in row):
            raise DataError("A row takes one label, a list of names, or a 0 or 1 for each label.")
        return [str(sorted(map(str, row))) for row in rows]
    cells = cells_of([next(iter(c)) if isinstance(c, (*NESTED, set)) else c for c in cells])
    if not cells:
        raise DataError("There are no rows.")
    if str(getattr(values, "dtype", "")) == "category":  # floats would be read as a regression
        cells = [str(c).removesuffix(".0") if isinstance(c, float) else c for c in cells]
    return _scalars("y", cells)


def _check_lengths(inputs: int, labels: int) -> None:
    if inputs != labels:
        raise DataError(f"X has {inputs:,} rows, but y has {labels:,}.")


def _pair(inputs: Any, labels: list[Any]) -> Content:
    if isinstance(inputs, Tensor):
        inputs = to_numpy(inputs)
    if isinstance(inputs, np.ndarray) and inputs.ndim and inputs.dtype.kind in "biuf":
        _check_lengths(len(inputs), len(labels))
        return _arrays({"features": inputs}, labels)
    if isinstance(inputs, np.ndarray) and inputs.shape[1:] == (1,):  # a column of strings
        inputs = inputs[:, 0]
    rows = cells_of(inputs)
    _check_lengths(len(rows), len(labels))
    first = first_cell(rows)
    if is_image_like(first) or isinstance(first, Path):
        return {"image": _images(rows), "label": labels}
    if isinstance(first, str):
        return _table({"text": rows, "label": labels})
    return _stacked([_numbers(row, item) for row, item in enumerate(rows)], labels)


def _numbers(row: int, item: Any) -> np.ndarray:
    try:
        array = np.asarray(cells_of(item) if isinstance(item, list | tuple) else item)
        if array.dtype == object:  # pandas holds nested lists as arrays of arrays
            array = np.array(array.tolist())
    except ValueError:
        raise DataError(f"Row {row} of X holds lists of different lengths.") from None
    if array.dtype.kind not in "biuf" or not array.size:
        raise DataError(f"Row {row} of X is no text, image or array of numbers: {item!r:.60}.")
    return array


def _stacked(rows: list[np.ndarray], labels: list[Any]) -> Content:
    shapes = {row.shape for row in rows}
    if len(shapes) == 1:
        return _arrays({"features": np.stack(rows)}, labels)
    dtype = np.result_type(*{row.dtype for row in rows})
    if all(len(shape) == 2 and shape[1] == rows[0].shape[1] for shape in shapes):
        lengths = np.array([len(row) for row in rows], dtype=np.int64)
        features = padded([row.astype(dtype, copy=False) for row in rows])
        return _arrays({"features": features, "lengths": lengths}, labels)
    if not all(row.ndim == 3 or (row.ndim == 2 and dtype == np.uint8) for row in rows):
        raise DataError(
            f"The rows of X have the shapes {listing(sorted(shapes), most=3)}. Sequences are "
            "(L, D) with one D, and grey images of different widths must be uint8."
        )
    try:
        pixels = to_uint8(np.concatenate([row.ravel() for row in rows]))  # one scale for all
    except ValueError as error:
        raise DataError(f"X cannot be read as images: {error}.") from error
    parts = np.split(pixels, np.cumsum([row.size for row in rows[:-1]]))
    images = [part.reshape(row.shape) for part, row in zip(parts, rows, strict=True)]
    return {"image": _images(images), "label": labels}


def _arrays(arrays: dict[str, np.ndarray], labels: list[Any]) -> Content:
    features = arrays["features"]
    if not features.size:
        raise DataError(f"X is empty: its shape is {features.shape}.")
    if None in labels:
        raise DataError(f"Row {labels.index(None)} has no label.")
    if features.dtype.kind == "f":
        with np.errstate(over="ignore"):  # the loaders name the row
            features = features.astype(np.float32, copy=False)
    return arrays | {"features": features, "labels": np.array(labels)}


def _images(cells: list[Any]) -> list[Any]:
    """Files' bytes, or arrays (C, H, W) for images that have no file."""
    images: list[Any] = []
    for row, cell in enumerate(cells):
        name = f"The image of row {row}"
        if isinstance(cell, str | Path):
            try:
                images.append(Path(cell).read_bytes())
            except (OSError, ValueError) as error:
                raise DataError(f"{name} cannot be read: {error}.") from error
        elif isinstance(cell, bytes | bytearray):
            images.append(bytes(cell))
        else:
            images.append(None if cell is None else native(name, cell).transpose(2, 0, 1))
    return images


def _table(columns: Columns) -> Columns:
    if not any(columns.values()):
        raise DataError("There are no rows.")
    return {name: _scalars(f"Column {name!r}", cells) for name, cells in columns.items()}


def _scalars(what: str, cells: list[Any]) -> list[Any]:
    """Cells of one type, which is bool, int, float or else str, and None where one is missing."""
    kinds = {type(cell) for cell in cells if cell is not None}
    for kind in kinds:
        if kind.__repr__ is object.__repr__ and kind.__str__ is object.__str__:
            raise DataError(f"{what} holds objects of type {kind.__name__}, which are not read.")
    if kinds == {bool} or (kinds == {int} and all(abs(cell or 0) < 2**63 for cell in cells)):
        return cells
    convert = float if kinds in ({float}, {int, float}) else str
    return [None if cell is None else convert(_listed(cell)) for cell in cells]


def _listed(cell: Any) -> Any:
    """pandas holds nested lists as arrays of arrays."""
    return list(map(_listed, cell.tolist())) if isinstance(cell, np.ndarray) else cell
