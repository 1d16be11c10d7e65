"""Array files, read and checked."""

import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import numpy as np
from safetensors import SafetensorError, safe_open

from geolip_data.core.errors import DataError, listing
from geolip_data.core.limits import MAX_ROWS, MEMORY_SHARE, memory_bytes
from geolip_data.core.vectors import MAX_LENGTH, to_numpy

KEYS = ("features", "labels", "lengths")
DAMAGE = OSError, ValueError, EOFError, MemoryError, SafetensorError, zipfile.BadZipFile, zlib.error


def read_arrays(path: Path, others: Sequence[str | None] = ()) -> dict[str, np.ndarray]:
    """The `features` of an array file, and any `labels`, `lengths` and `others`."""
    shapes = {key: array for key, array in outline(path).items() if key in (*KEYS, *others)}
    check_size(str(path), sum(array.nbytes for array in shapes.values()))
    with _reading(path):
        if path.suffix.lower() == ".safetensors":
            with safe_open(path, "pt") as file:
                return {key: to_numpy(file.get_tensor(key)) for key in shapes}
        return {
            key: _as_rows(path, np.lib.format.read_array(file, allow_pickle=False))
            for key, file in _members(path)
            if key in shapes
        }


def outline(path: Path) -> dict[str, np.ndarray]:
    """Ones in the shapes and types of a file's arrays, from its headers. They take no memory."""
    arrays = {}
    with _reading(path):
        if path.suffix.lower() == ".safetensors":
            with safe_open(path, "pt") as tensors:
                for key, part in ((key, tensors.get_slice(key)) for key in tensors.keys()):  # noqa: SIM118
                    dtype = to_numpy(part[:0] if part.get_shape() else part[...]).dtype
                    arrays[key] = np.broadcast_to(np.ones((), dtype), part.get_shape())
        else:
            for key, file in _members(path):
                if np.lib.format.read_magic(file) == (1, 0):
                    shape, _, dtype = np.lib.format.read_array_header_1_0(file)
                else:
                    shape, _, dtype = np.lib.format.read_array_header_2_0(file)
                if dtype.hasobject and key in KEYS:
                    raise DataError(
                        f"{path} holds an object array, which is a pickle and is not read. Pad the "
                        "sequences into one array of numbers, and give their `lengths`."
                    )
                check_size(str(path), dtype.itemsize)
                arrays[key] = _as_rows(path, np.broadcast_to(np.ones((), dtype), shape))
    _check_keys(path, list(arrays))
    if (features := arrays["features"]).ndim and len(features) > MAX_ROWS:
        raise DataError(f"{path} has {len(features):,} rows, over the limit of {MAX_ROWS:,}.")
    return arrays


def check_outline(path: Path) -> dict[str, np.ndarray]:
    """Refuse a file of sequences that its headers show to be of no use."""
    arrays = outline(path)
    check_size(f"{path} as float32", 4 * arrays["features"].size)
    _check_shapes(path, arrays)
    if "lengths" not in arrays and (length := arrays["features"].shape[1]) > MAX_LENGTH:
        raise DataError(f"{path}[0] has {length:,} positions, and the limit is {MAX_LENGTH:,}.")
    return arrays


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except DataError:
        raise
    except DAMAGE as error:
        reason = getattr(error, "strerror", None) or error
        raise DataError(f"{path} cannot be read as {path.suffix}: {reason}.") from error


def _members(path: Path) -> Iterator[tuple[str, IO[bytes]]]:
    if path.suffix.lower() == ".npy":
        with path.open("rb") as only:
            yield "features", only
    elif path.suffix.lower() == ".npz":
        with zipfile.ZipFile(path) as archive:
            for name in (name for name in archive.namelist() if name.endswith(".npy")):
                with archive.open(name) as file:
                    yield name.removesuffix(".npy"), file
    else:
        raise DataError(f"{path} is not an .npz, .safetensors or .npy file.")


def _as_rows(path: Path, array: np.ndarray) -> np.ndarray:
    return array[None] if array.ndim == 2 and path.suffix.lower() == ".npy" else array


def _check_keys(path: Path, names: list[str]) -> None:
    if "features" not in names:
        raise DataError(f"{path} has no array named 'features'. It has {listing(names) or 'none'}.")
    if "lengths" not in names:
        for name in {"length", "lens", "mask", "attention_mask"}.intersection(names):
            raise DataError(
                f"{path} has {name!r} but no 'lengths', so padding would be read as data. Save "
                "each row's number of real positions as 'lengths'."
            )


def check_size(what: str, size: int) -> None:
    if size > (allowed := MEMORY_SHARE * memory_bytes()):
        raise DataError(
            f"{what}: {size / 2**30:,.1f} GiB of arrays, and the limit on this machine is "
            f"{allowed / 2**30:,.1f} GiB, a quarter of its memory. Save fewer or shorter rows."
        )


def _check_shapes(path: Path, arrays: dict[str, np.ndarray]) -> np.ndarray:
    """Returns the lengths."""
    features = arrays["features"]
    if features.ndim != 3 or not features.size:
        hint = " For one vector a row, save features[:, None]." if features.ndim == 2 else ""
        raise DataError(f"{path}: features has the shape {features.shape}, not (N, L, D).{hint}")
    count, longest, _ = features.shape
    lengths = arrays.get("lengths", np.full(count, longest))
    if lengths.shape != (count,) or lengths.dtype.kind not in "iu":
        raise DataError(
            f"{path}: lengths must be {count:,} integers, one a row, but is {lengths.dtype} of "
            f"the shape {lengths.shape}."
        )
    return lengths


def unpad(path: Path, arrays: dict[str, np.ndarray]) -> list[np.ndarray]:
    """A view (L, D) of the real positions of each row."""
    lengths, features = _check_shapes(path, arrays), arrays["features"]
    longest = features.shape[1]
    if (wrong := (lengths < 1) | (lengths > longest)).any():
        row = wrong.argmax()
        raise DataError(f"{path}[{row}]: the length {lengths[row]} is outside 1 to {longest}.")
    return [row[:length] for row, length in zip(features, lengths.tolist(), strict=True)]
