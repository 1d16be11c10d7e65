"""Sequences of feature vectors, checked."""

from typing import Any

import numpy as np

from geolip_data.core.errors import DataError

MAX_LENGTH = 4096  # attention takes memory by the square of it


def to_numpy(tensor: Any) -> np.ndarray:
    unknown_to_numpy = tensor.is_floating_point() and tensor.element_size() < 4
    return (tensor.float() if unknown_to_numpy else tensor).numpy(force=True)


def is_tensor(item: Any) -> bool:
    return hasattr(item, "is_floating_point")


def padded(rows: list[np.ndarray]) -> np.ndarray:
    """Rows of unequal length as one array, with zeros after the shorter ones."""
    together = np.zeros((len(rows), max(map(len, rows)), *rows[0].shape[1:]), rows[0].dtype)
    for place, row in zip(together, rows, strict=True):
        place[: len(row)] = row
    return together


def encode_vectors(cells: np.ndarray, width: int, first: int) -> dict[str, np.ndarray]:
    """`features` (N, L, D), zero past each row's `length`. Messages number rows from `first`."""
    rows = [check_sequence(f"input {n}", row, width) for n, row in enumerate(cells, first)]
    return {"features": padded(rows), "length": np.array(list(map(len, rows)))}


def check_sequence(name: str, item: Any, width: int) -> np.ndarray:
    """An array, tensor or nested list as finite float32 (L, width)."""
    if is_tensor(item):
        item = to_numpy(item)
    elif isinstance(item, np.ndarray) and item.dtype == object:
        item = item.tolist()
    try:
        array = np.asarray(item)
    except ValueError:
        raise DataError(f"{name}: its positions do not all have {width} features.") from None
    if array.dtype.kind not in "biuf":
        raise DataError(f"{name} must hold only numbers, but holds {array.dtype.name}.")
    if array.ndim != 2 or array.shape[1] != width or not len(array):
        hint = " Put a single sequence in a list. For one vector a row, give X[:, None]."
        raise DataError(
            f"{name} has the shape {array.shape}, not (L, {width}): one or more positions of "
            f"{width} features.{hint if array.ndim == 1 else ''}"
        )
    if len(array) > MAX_LENGTH:
        raise DataError(f"{name} has {len(array):,} positions, and the limit is {MAX_LENGTH:,}.")
    with np.errstate(over="ignore"):
        values = array.astype(np.float32, copy=False)
    if not np.isfinite(values).all():
        position, feature = np.argwhere(~np.isfinite(values))[0]
        raise DataError(
            f"{name}: feature {feature} at position {position} is {array[position, feature]}, "
            "not a finite float32."
        )
    return values
