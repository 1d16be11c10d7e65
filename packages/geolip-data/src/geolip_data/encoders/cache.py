"""An encoder's states for a split: computed once, kept on disk, and mapped into memory.

A file holds float16 vectors, one row's after another's, and is named for the rows' content. An
unfinished one goes on from its last whole chunk.
"""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from filelock import FileLock
from torch import Tensor
from tqdm import tqdm

from geolip_data.core.dataset import Batch, Split
from geolip_data.core.errors import DataError
from geolip_data.core.limits import memory_bytes

FORMAT = 1
CHUNK = 512  # rows
SHIPPED = 0.1  # of memory. Larger states reach a sweep's workers by their path.
BUCKET = 16  # batches whose rows are sorted by length, so that little of each is padding


class EncodedSplit(Split):
    """Its batches have `states` (B, L, D), zero past each row's `length`, and the other tensors."""

    def __init__(
        self, path: Path, tensors: dict[str, Tensor], states: np.ndarray | None = None
    ) -> None:
        super().__init__(tensors)
        self.path, lengths = path, tensors["length"].numpy()
        self._ends = lengths.cumsum()
        try:
            flat = np.memmap(path, np.float16, "r") if states is None else states
        except OSError as error:
            raise DataError(
                f"Cannot read {path}: {error.strerror}. Every machine of a sweep needs it there."
            ) from error
        self._states = np.asarray(flat).reshape(self._ends[-1], -1)

    def __reduce__(self) -> tuple[type[Split], tuple[Any, ...]]:
        is_small = self._states.nbytes < SHIPPED * memory_bytes()
        return EncodedSplit, (self.path, self.tensors, self._states if is_small else None)

    def to(self, device: torch.device | str) -> Split:
        moved = EncodedSplit(self.path, self.tensors, self._states)
        moved._device = torch.device(device)
        return moved

    def batches(
        self, batch_size: int, generator: torch.Generator | None = None, skip: int = 0
    ) -> Iterator[Batch]:
        if generator is None:
            return super().batches(batch_size, None, skip)
        buckets = torch.randperm(len(self), generator=generator).split(BUCKET * batch_size)
        lengths = self.tensors["length"]
        order = torch.cat([rows[lengths[rows].argsort(stable=True)] for rows in buckets])
        chunks = order.split(batch_size)
        shuffled = torch.randperm(len(chunks), generator=generator)[skip:]
        return (self._rows(chunks[place]) for place in shuffled)

    def fingerprint(self) -> str:
        """Of the inputs and the encoder, since the states' last bits depend on the device."""
        return hashlib.sha256((self.path.name + super().fingerprint()).encode()).hexdigest()[:16]

    def _select(self, index: Tensor) -> Batch:
        batch, ends = super()._select(index), self._ends[index.numpy()]
        spans = zip(ends, batch["length"].tolist(), strict=True)
        return batch | padded([self._states[end - length : end] for end, length in spans])


def padded(rows: Sequence[Any]) -> Batch:
    states = np.zeros((len(rows), max(map(len, rows)), rows[0].shape[1]), np.float16)
    for target, row in zip(states, rows, strict=True):
        target[: len(row)] = np.asarray(row)
    return {"states": torch.from_numpy(states), "length": torch.tensor(list(map(len, rows)))}


def encode_split(
    folder: Path, key: str, count: int, encode: Callable[[range], list[Tensor]], truth: Batch
) -> EncodedSplit:
    """`encode` gives the states of some of `count` rows. `key` identifies all they rest on."""
    name = hashlib.sha256(f"{FORMAT} {key}".encode()).hexdigest()[:24]
    path = (folder / "encoded" / f"{name}.states").absolute()
    index = path.with_suffix(".index")  # each row's length and width, written after its states
    try:
        with FileLock(path.with_suffix(".lock")):
            path.touch()
            index.touch()
            shapes = np.fromfile(index, np.int64)
            shapes = shapes[: len(shapes) // 2 * 2].reshape(-1, 2)
            shapes = shapes[2 * shapes.prod(1).cumsum() <= path.stat().st_size]
            if len(shapes) < count:
                _extend(path, index, shapes[: len(shapes) // CHUNK * CHUNK], count, encode)
            lengths = np.fromfile(index, np.int64)[::2].copy()
    except OSError as error:
        raise DataError(f"Cannot write the cache {path.parent} ({error.strerror}).") from error
    return EncodedSplit(path, {"length": torch.from_numpy(lengths)} | truth)


def _extend(
    path: Path, index: Path, done: np.ndarray, count: int, encode: Callable[[range], list[Tensor]]
) -> None:
    with (
        path.open("ab") as states,
        index.open("ab") as shapes,
        tqdm(desc="Encoding", total=count, initial=len(done), unit=" rows", mininterval=1) as bar,
    ):
        states.truncate(2 * done.prod(1).sum())
        shapes.truncate(done.nbytes)
        for start in range(len(done), count, CHUNK):
            rows = encode(range(start, min(start + CHUNK, count)))
            states.write(torch.cat(rows).numpy().tobytes())
            states.flush()
            shapes.write(np.array([row.shape for row in rows], np.int64).tobytes())
            shapes.flush()
            bar.update(len(rows))
