"""Parts of a split that are no tensor: rows of unequal length, and rows that stay on disk."""

import math
import os
import shutil
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from geolip_data.core.errors import DataError

CHUNK_BYTES = 2**22


class Stored(ABC):
    """Rows that become tensors a batch at a time."""

    sizes: Tensor | None = None
    """If it is set, shuffled batches hold rows of like size, so that little of each is padding."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def select(self, key: str, index: Tensor) -> dict[str, Tensor]:
        """These rows under `key`, with anything that goes with them."""

    @abstractmethod
    def content(self) -> Iterator[bytes]:
        """What a fingerprint covers."""


class Ragged(Stored):
    """One row's values after another's. A batch is padded with zeros to its longest row."""

    def __init__(self, values: np.ndarray, lengths: np.ndarray) -> None:
        self.values, self.lengths, self._ends = values, lengths, lengths.cumsum()

    def __len__(self) -> int:
        return len(self.lengths)

    def select(self, key: str, index: Tensor) -> dict[str, Tensor]:
        ends, lengths = self._ends[index.numpy()], self.lengths[index.numpy()]
        rows = np.zeros((len(index), lengths.max(), *self.values.shape[1:]), self.values.dtype)
        for row, end, length in zip(rows, ends.tolist(), lengths.tolist(), strict=True):
            row[:length] = self.values[end - length : end]
        return {key: torch.from_numpy(rows)}

    def content(self) -> Iterator[bytes]:
        yield from (self.lengths.tobytes(), self.values.tobytes())


class Chained(Stored):
    """The rows of one part, and then those of another."""

    def __init__(self, *parts: Stored | Tensor) -> None:
        self.parts = parts
        sizes = [p.sizes for p in parts if isinstance(p, Stored) and p.sizes is not None]
        self.sizes = torch.cat(sizes) if sizes else None

    def __len__(self) -> int:
        return sum(map(len, self.parts))

    def select(self, key: str, index: Tensor) -> dict[str, Tensor]:
        is_second = index >= (count := len(self.parts[0]))
        batches = [
            part.select(key, rows) if isinstance(part, Stored) else {key: part[rows]}
            for part, rows in zip(
                self.parts, (index[~is_second], index[is_second] - count), strict=True
            )
            if len(rows)
        ]
        order = is_second.byte().argsort(stable=True).argsort()
        return {name: padded_cat([each[name] for each in batches])[order] for name in batches[0]}

    def content(self) -> Iterator[bytes]:
        for part in self.parts:
            yield from part.content() if isinstance(part, Stored) else [part.numpy().tobytes()]


def padded_cat(tensors: Sequence[Tensor]) -> Tensor:
    """Their rows together. Shorter rows get zeros at the end."""
    if len(tensors) == 1 or tensors[0].ndim == 1:
        return torch.cat(list(tensors))
    longest = max(each.shape[1] for each in tensors)
    return torch.cat([F.pad(t, [0, 0] * (t.ndim - 2) + [0, longest - t.shape[1]]) for t in tensors])


@dataclass(frozen=True)
class Streamed(Stored):
    """Images in a file of equal records. Any row is one read away, so shuffling is complete."""

    path: Path
    shape: tuple[int, ...]

    @classmethod
    def write(cls, images: Iterable[np.ndarray], shape: Sequence[int], folder: Path) -> "Streamed":
        """The file is named for its content, and appears in `folder` only when it is whole."""
        digest = sha256()
        try:
            folder.mkdir(parents=True, exist_ok=True)
            if math.prod(shape) > (free := shutil.disk_usage(folder).free):
                raise DataError(
                    f"Streaming {shape[0]:,} images needs {math.prod(shape) / 2**30:,.1f} GiB in "
                    f"{folder}, where {free / 2**30:,.1f} GiB is free. Make room, or set "
                    "data.image_size or data.limit."
                )
            with TemporaryDirectory(dir=folder) as draft, Path(draft, "rows").open("wb") as file:
                for pixels in map(np.ndarray.tobytes, images):
                    file.write(pixels)
                    digest.update(pixels)
                file.flush()
                os.fsync(file.fileno())
                path = Path(file.name).replace(folder / f"{digest.hexdigest()[:16]}.images")
        except OSError as error:
            raise DataError(f"Cannot store images in {folder}: {error.strerror}.") from error
        return cls(path, tuple(shape))

    def __len__(self) -> int:
        return self.shape[0]

    def select(self, key: str, index: Tensor) -> dict[str, Tensor]:
        images = np.empty((len(index), *self.shape[1:]), dtype=np.uint8)
        try:
            # Not a memory map, whose pages would count against the process.
            with self.path.open("rb", buffering=0) as file:
                for record, row in zip(images, index.tolist(), strict=True):
                    file.seek(row * record.nbytes)
                    if file.readinto(record.data) != record.nbytes:
                        raise OSError("it is cut short")
        except OSError as error:
            raise DataError(
                f"Cannot stream from {self.path}: {error.strerror or error}. The file must stay "
                "there during a run, and be at that path on every machine of a sweep."
            ) from error
        return {key: torch.from_numpy(images)}

    def content(self) -> Iterator[bytes]:
        """That of the same images as a tensor."""
        yield f"{torch.uint8} {list(self.shape)}".encode()
        with self.path.open("rb") as file:
            yield from iter(lambda: file.read(CHUNK_BYTES), b"")
