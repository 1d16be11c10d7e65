"""From array files and raw input to checked sequences, for training and prediction alike."""

import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from geolip_data.core.dataset import Batch
from geolip_data.core.errors import DataError, listing
from geolip_data.core.limits import memory_bytes

SUFFIXES = (".npz", ".safetensors")
KEYS = ("features", "labels", "lengths")
DAMAGE = OSError, ValueError, EOFError, MemoryError, SafetensorError, zipfile.BadZipFile, zlib.error
MAX_LENGTH = 4096  # attention takes memory by the square of it
MEMORY_SHARE = 0.25  # reading holds the file's arrays and their copy in splits


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    """The `features`, and any `labels` and `lengths`, of an .npz, .safetensors or .npy file."""
    readers = {".npz": _read_npz, ".safetensors": _read_safetensors, ".npy": _read_npy}
    if (reader := readers.get(path.suffix.lower())) is None:
        raise DataError(f"{path} is not an .npz, .safetensors or .npy file.")
    with _reading(path):
        check_size(str(path), path.stat().st_size)
        return reader(path)


def features_header(path: Path) -> tuple[int, bool]:
    """How many axes a file's `features` has, and whether it is uint8. No values are read."""
    with _reading(path):
        if path.suffix.lower() == ".safetensors":
            with safe_open(path, "pt") as tensors:
                _known_keys(path, tensors.keys())
                features = tensors.get_slice("features")
                return len(features.get_shape()), features.get_dtype() == "U8"
        with (
            zipfile.ZipFile(path) as archive,
            archive.open(_members(path, archive)["features"]) as file,
        ):
            if np.lib.format.read_magic(file) == (1, 0):
                shape, _, dtype = np.lib.format.read_array_header_1_0(file)
            else:
                shape, _, dtype = np.lib.format.read_array_header_2_0(file)
        return len(shape), dtype == np.uint8


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except DataError:
        raise
    except DAMAGE as error:
        if "Object arrays" in str(error):
            raise DataError(
                f"{path} holds an object array, which is a pickle and is not read. Pad the "
                "sequences into one array of numbers, and give their `lengths`."
            ) from error
        reason = getattr(error, "strerror", None) or error
        raise DataError(f"{path} cannot be read as {path.suffix}: {reason}.") from error


def _read_npy(path: Path) -> dict[str, np.ndarray]:
    with path.open("rb") as file:
        array = np.lib.format.read_array(file, allow_pickle=False)
    return {"features": array[None] if array.ndim == 2 else array}


def _read_npz(path: Path) -> dict[str, np.ndarray]:
    with zipfile.ZipFile(path) as archive:
        members = _members(path, archive)
        check_size(str(path), sum(member.file_size for member in members.values()))
        arrays = {}
        for key, member in members.items():
            with archive.open(member) as file:
                arrays[key] = np.lib.format.read_array(file, allow_pickle=False)
        return arrays


def _members(path: Path, archive: zipfile.ZipFile) -> dict[str, zipfile.ZipInfo]:
    members = {member.filename.removesuffix(".npy"): member for member in archive.infolist()}
    return {key: members[key] for key in _known_keys(path, list(members))}


def _read_safetensors(path: Path) -> dict[str, np.ndarray]:
    with safe_open(path, "pt") as file:
        return {key: to_numpy(file.get_tensor(key)) for key in _known_keys(path, file.keys())}


def _known_keys(path: Path, names: list[str]) -> list[str]:
    if "features" not in names:
        raise DataError(f"{path} has no array named 'features'. It has {listing(names) or 'none'}.")
    if "lengths" not in names:
        for name in {"length", "lens", "mask", "attention_mask"}.intersection(names):
            raise DataError(
                f"{path} has {name!r} but no 'lengths', so padding would be read as data. Save "
                "each row's number of real positions as 'lengths'."
            )
    return [key for key in KEYS if key in names]


def to_numpy(tensor: Tensor) -> np.ndarray:
    unknown_to_numpy = tensor.is_floating_point() and tensor.element_size() < 4
    return (tensor.float() if unknown_to_numpy else tensor).numpy(force=True)


def check_size(what: str, size: int) -> None:
    if size > (allowed := MEMORY_SHARE * memory_bytes()):
        raise DataError(
            f"{what}: {size / 2**30:,.1f} GiB of arrays, and the limit on this machine is "
            f"{allowed / 2**30:,.1f} GiB, a quarter of its memory. Save fewer or shorter rows."
        )


def unpad(path: Path, arrays: dict[str, np.ndarray]) -> list[np.ndarray]:
    """A view (L, D) of the real positions of each row."""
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
    if (wrong := (lengths < 1) | (lengths > longest)).any():
        row = wrong.argmax()
        raise DataError(f"{path}[{row}]: the length {lengths[row]} is outside 1 to {longest}.")
    return [row[:length] for row, length in zip(features, lengths.tolist(), strict=True)]


def check_sequence(name: str, item: Any, width: int) -> np.ndarray:
    """An array, tensor or nested list as finite float32 (L, width)."""
    if isinstance(item, Tensor):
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


def pad(sequences: Sequence[np.ndarray]) -> Batch:
    """Float32 `features` (N, L, D), zero past each row's `length`."""
    lengths = [len(sequence) for sequence in sequences]
    features = np.zeros((len(lengths), max(lengths), sequences[0].shape[1]), dtype=np.float32)
    for target, sequence in zip(features, sequences, strict=True):
        target[: len(sequence)] = sequence
    return {"features": torch.from_numpy(features), "length": torch.tensor(lengths)}


def sequences_in(path: Path, width: int) -> list[tuple[str, np.ndarray]]:
    """Each row of a file, checked and without its padding, named `FILE[ROW]`."""
    named = ((f"{path}[{row}]", each) for row, each in enumerate(unpad(path, read_arrays(path))))
    return [(name, check_sequence(name, each, width)) for name, each in named]
