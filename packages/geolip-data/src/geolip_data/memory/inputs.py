"""The rows of a frame or an array, as inputs for prediction."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from geolip_data.core.errors import DataError, listing
from geolip_data.core.vectors import to_numpy
from geolip_data.memory.columns import (
    Columns,
    cells_of,
    columns_of,
    find_column,
    image_column,
    is_frame,
)
from geolip_data.portable.pixels import to_uint8


def rows_of(
    inputs: Any, columns: Sequence[str], text_column: str | None = None, white: int | None = None
) -> list[Any]:
    """An input for each row of a frame, Series or array: a value, or a tuple of several `columns`.

    A missing value is None. `text_column` is the column that a text model was trained on, and
    `white` an image model's brightest 16-bit value.
    """
    if isinstance(inputs, Tensor):  # a task gets its rows as tensors
        rows = _array_rows(to_numpy(inputs), columns, white)
        return [torch.tensor(row) for row in rows] if "image" in columns else list(inputs)
    if not is_frame(inputs):
        return _array_rows(inputs, columns, white)
    table = columns_of(inputs)
    if len(columns) == 1:
        chosen = [_choose(table, columns[0], text_column)]
    else:
        chosen = [find_column(table, [name]) for name in columns]
    cells = [table[name] for name in chosen if name is not None]
    if len(cells) < len(columns):
        raise DataError(
            f"The model reads {listing(columns)}, but the frame's columns are "
            f"{listing(table, most=20)}. Rename or select the right ones."
        )
    return cells[0] if len(cells) == 1 else list(zip(*cells, strict=True))


def _array_rows(inputs: Any, columns: Sequence[str], white: int | None) -> list[Any]:
    if isinstance(inputs, np.ndarray):
        if inputs.dtype.kind in "OUT" and inputs.shape[1:] == (len(columns),):  # a table of strings
            cells = [cells_of(column) for column in inputs.T]
            return cells[0] if len(cells) == 1 else list(zip(*cells, strict=True))
        if "image" in columns and inputs.ndim > 2 and inputs.dtype.kind in "iu":
            # One scale for all, as in training. If it is unclear, decoding says so.
            with suppress(ValueError):
                inputs = to_uint8(inputs, white)
    return cells_of(inputs)


def _choose(table: Columns, wanted: str, text_column: str | None) -> str | None:
    if len(table) == 1:
        return next(iter(table))
    if named := find_column(table, [text_column, wanted] if text_column else [wanted]):
        return named
    if wanted == "image":
        return image_column(table)
    if wanted == "text":
        from geolip_data.sources.roles import lone_column  # which needs polars
        from geolip_data.tables import Table

        with suppress(DataError):
            return list(table)[lone_column(Table.of(Path(), table), "text")]
    return None
