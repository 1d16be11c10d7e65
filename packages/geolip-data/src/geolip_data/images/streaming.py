"""Splits that stay on disk.

Images are decoded once, into a file of equal records. Any row is then one read away, so an epoch
is shuffled as fully as in memory, even if the source is Parquet sorted by class.
"""

import hashlib
import math
import os
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from torch import Tensor

from geolip_data.core.dataset import Batch, Split
from geolip_data.core.errors import DataError

CHUNK_BYTES = 2**22
TRUTH: dict[str, np.dtype] = {"label": np.dtype("<i8"), "target": np.dtype("<f4")}


class StreamedSplit(Split):
    """The batches and the fingerprint of a `Split` of `image` and `label`, without `tensors`.

    Its file is named for the fingerprint, and holds all the images and then all the labels.
    """

    def __init__(
        self,
        path: Path,
        count: int,
        shape: Sequence[int],
        key: str,
        device: torch.device | str = "cpu",
    ) -> None:
        """`key` is `label`, or `target` for numbers."""
        self._key = key
        self.path, self._count, self._shape = path, count, tuple(shape)
        self._device = torch.device(device)

    @property
    def _storage(self) -> torch.device:
        return torch.device("cpu")

    def __len__(self) -> int:
        return self._count

    def __reduce__(self) -> tuple[type[Split], tuple[Any, ...]]:
        return StreamedSplit, (self.path, self._count, self._shape, self._key)

    def to(self, device: torch.device | str) -> Split:
        return StreamedSplit(self.path, self._count, self._shape, self._key, device)

    def labels(self) -> Tensor:
        offset = self._count * math.prod(self._shape)
        return torch.from_numpy(np.fromfile(self.path, TRUTH[self._key], offset=offset))

    def fingerprint(self) -> str:
        return self.path.stem

    def _select(self, index: Tensor) -> Batch:
        images = np.empty((len(index), *self._shape), dtype=np.uint8)
        labels = np.empty((len(index), 1), dtype=TRUTH[self._key])
        try:
            # Not a memory map, whose pages would count against the process.
            with self.path.open("rb", buffering=0) as file:
                for target, start in ((images, 0), (labels, self._count * math.prod(self._shape))):
                    for record, row in zip(target, index.tolist(), strict=True):
                        file.seek(start + row * record.nbytes)
                        if file.readinto(record.data) != record.nbytes:
                            raise OSError("it is cut short")
        except OSError as error:
            raise DataError(
                f"Cannot stream from {self.path}: {error.strerror or error}. The file must stay "
                "there during a run, and be at that path on every machine of a sweep."
            ) from error
        return {"image": torch.from_numpy(images), self._key: torch.from_numpy(labels[:, 0])}


def check_disk(folder: Path, count: int, shape: Sequence[int]) -> None:
    needed = count * (math.prod(shape) + 8)
    free = shutil.disk_usage(next(p for p in (folder, *folder.parents) if p.exists())).free
    if needed > free:
        raise DataError(
            f"Streaming {count:,} images of {shape[1]}x{shape[2]} needs {needed / 2**30:,.1f} GiB "
            f"in {folder}, where {free / 2**30:,.1f} GiB is free. Make room, or set "
            "data.image_size or data.limit."
        )


def write_split(
    examples: Iterable[tuple[np.ndarray, float]], shape: Sequence[int], folder: Path, key: str
) -> StreamedSplit:
    """Store images and their labels in `folder`. The file appears there only when it is whole."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=folder) as scratch, Path(scratch, "rows").open("w+b") as file:
            labels = []
            for pixels, label in examples:
                file.write(pixels.tobytes())
                labels.append(label)
            count = len(labels)

            digest = hashlib.sha256(f"image {torch.uint8} {[count, *shape]}".encode())
            file.seek(0)
            while chunk := file.read(CHUNK_BYTES):
                digest.update(chunk)
            content = np.array(labels, dtype=TRUTH[key]).tobytes()
            digest.update(f"{key} torch.{TRUTH[key].name} {[count]}".encode() + content)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
            path = Path(file.name).replace(folder / f"{digest.hexdigest()[:16]}.images")
    except OSError as error:
        raise DataError(f"Cannot store decoded images in {folder}: {error.strerror}.") from error
    return StreamedSplit(path, count, shape, key)
