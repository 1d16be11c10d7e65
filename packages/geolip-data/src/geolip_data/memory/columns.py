"""Frames, Series and arrays as plain lists, without importing the library that made them."""

import os
import sys
from collections.abc import Collection, Sequence
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from geolip_data.core.errors import DataError, listing
from geolip_data.core.layout import is_image
from geolip_data.core.vectors import to_numpy
from geolip_data.portable.pixels import IMAGE_COLUMNS

Columns = dict[str, list[Any]]
PANDAS_COLUMNS = ("Series", "Index", "api.extensions.ExtensionArray")


def is_table_or_array(value: object) -> bool:
    """Whether `value` is a polars or pandas frame or Series, or a NumPy or torch array."""
    return (
        isinstance(value, np.ndarray | Tensor)
        or _is_from(value, "polars", "DataFrame", "LazyFrame", "Series")
        or _is_from(value, "pandas", "DataFrame", *PANDAS_COLUMNS)
    )


def is_frame(value: object) -> bool:
    in_polars = _is_from(value, "polars", "DataFrame", "LazyFrame")
    return in_polars or _is_from(value, "pandas", "DataFrame")


def _is_from(value: object, module: str, *classes: str) -> bool:
    library = sys.modules.get(module)  # it is imported if one of its objects exists
    return library is not None and isinstance(value, attrgetter(*classes)(library))


def columns_of(frame: Any) -> Columns:
    """Each column's cells. A named pandas index counts as a column."""
    if _is_from(frame, "polars", "LazyFrame"):
        raise DataError("A LazyFrame holds no rows yet. Call its .collect() first.")
    if _is_from(frame, "polars", "DataFrame"):
        return {series.name: cells_of(series) for series in frame}
    if all(name is not None and name not in frame.columns for name in frame.index.names):
        frame = frame.reset_index()
    columns = {str(name): cells_of(series) for name, series in frame.items()}
    if len(columns) < len(frame.columns):
        raise DataError(f"The frame's columns repeat a name: {listing(frame.columns)}.")
    return columns


def cells_of(values: Any) -> list[Any]:
    """One item for each row: a Python scalar, None if it is missing, an array, or as it was."""
    if _is_from(values, "polars", "Series"):
        is_array = _is_from(values.dtype, "polars", "Array") and not values.has_nulls()
        values = values.to_numpy() if is_array else values.to_list()
    elif _is_from(values, "pandas", *PANDAS_COLUMNS):
        pairs = zip(values.tolist(), values.isna(), strict=True)
        values = [None if missing else cell for cell, missing in pairs]
    elif isinstance(values, Tensor):
        values = to_numpy(values)
    is_array = isinstance(values, np.ndarray) and values.ndim > 0
    if not (is_array or isinstance(values, list | tuple | range)):
        raise DataError(f"Expected one item for each row, but got one {type(values).__name__}.")
    return [_plain(cell) for cell in values]


def _plain(cell: Any) -> Any:
    if isinstance(cell, Tensor):
        cell = to_numpy(cell)
    if isinstance(cell, np.generic | np.ndarray) and not cell.ndim:
        cell = cell.item()
    if isinstance(cell, dict) and cell.keys() in ({"bytes"}, {"bytes", "path"}):  # Hugging Face's
        return Path(cell["path"]) if not cell["bytes"] and cell.get("path") else cell["bytes"]
    return None if isinstance(cell, float) and cell != cell else cell


def find_column(columns: Collection[str], names: Sequence[str]) -> str | None:
    """The column that has the earliest of `names`, in any letter case."""
    found = (c for name in names for c in columns if c.strip().lower() == name.strip().lower())
    return next(found, None)


def image_column(columns: Columns) -> str | None:
    """The column that is named for images, or else the only one that holds them."""
    holding = [name for name, cells in columns.items() if is_image_like(first_cell(cells))]
    return find_column(columns, IMAGE_COLUMNS) or (holding[0] if len(holding) == 1 else None)


def first_cell(cells: list[Any]) -> Any:
    return next((cell for cell in cells if cell is not None), None)


def is_image_like(cell: Any) -> bool:
    """Whether a cell is a PIL image, a file's bytes, or the path of an image file."""
    if isinstance(cell, str):
        return is_image(cell) and os.path.isfile(cell)  # noqa: PTH113 (pathlib raises on long text)
    if isinstance(cell, Path):
        return is_image(cell.name)
    return isinstance(cell, bytes | bytearray) or _is_from(cell, "PIL.Image", "Image")
