"""An encoder's states for some rows: computed once, kept on disk, and mapped into memory.

The files are named for the rows' content. One holds float16 states, one row's after another's, one
their float32 summaries, and one their sizes. Unfinished ones go on from their last whole chunk.
"""

import os
from collections.abc import Callable, Iterator
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np
import torch
from filelock import FileLock
from torch import Tensor
from tqdm import tqdm

from geolip_data.core.errors import DataError
from geolip_data.core.limits import memory_bytes
from geolip_data.core.stored import Ragged
from geolip_data.portable.states import Encoded

FORMAT = 2
CHUNK = 256  # rows
SHIPPED = 0.1  # of memory. Larger states reach a sweep's workers by their path.

Encode = Callable[[np.ndarray], list[Encoded]]


class States(Ragged):
    """Its batches have `states`, and each row's `length` and `summary`."""

    def __init__(self, values: np.ndarray | Path, lengths: np.ndarray, summaries: np.ndarray):
        self.path = values if isinstance(values, Path) else None
        try:
            flat = np.asarray(np.memmap(self.path, np.float16, "r") if self.path else values)
        except OSError as error:
            raise DataError(
                f"Cannot read {values}: {error.strerror}. Every machine of a sweep needs it there."
            ) from error
        super().__init__(flat.reshape(lengths.sum(), -1), lengths)
        self.summaries, self.sizes = summaries, torch.tensor(lengths)

    def __reduce__(self) -> tuple[Any, ...]:
        is_small = self.values.nbytes < SHIPPED * memory_bytes() or self.path is None
        values = self.values if is_small else self.path
        return States, (values, self.lengths, self.summaries), {"path": self.path}

    def select(self, key: str, index: Tensor) -> dict[str, Tensor]:
        slot, rows = key.removeprefix("states"), index.numpy()
        own = {f"length{slot}": self.lengths[rows], f"summary{slot}": self.summaries[rows]}
        return super().select(key, index) | {k: torch.from_numpy(v) for k, v in own.items()}

    def content(self) -> Iterator[bytes]:
        """That of the inputs and the encoder, since the states' last bits depend on the device."""
        return iter([self.path.name.encode()]) if self.path else super().content()


def cached_states(folder: Path | None, key: str, cells: np.ndarray, encode: Encode) -> States:
    """`key` names all that these cells' states rest on. Without a folder, nothing is kept."""
    if folder is None:
        states, summaries = zip(*encode(cells), strict=True)
        lengths = np.array([len(each) for each in states])
        return States(np.concatenate(states), lengths, np.stack(summaries))
    stem = folder.absolute() / "encoded" / sha256(f"{FORMAT} {key}".encode()).hexdigest()[:24]
    paths = [stem.with_suffix(kind) for kind in (".states", ".summaries", ".index")]
    try:
        with FileLock(stem.with_suffix(".lock")):
            for path in paths:
                path.touch()
            index = np.fromfile(paths[2], np.int64)  # each row's length, and its bytes in each file
            index = index[: len(index) // 3 * 3].reshape(-1, 3)
            index = index[(index[:, 1:].cumsum(0) <= [p.stat().st_size for p in paths[:2]]).all(1)]
            if len(index) < len(cells):
                _extend(paths, index[: len(index) // CHUNK * CHUNK], cells, encode)
            lengths = np.fromfile(paths[2], np.int64)[::3].copy()
            found = np.fromfile(paths[1], np.float32).reshape(len(cells), -1)
            return States(paths[0], lengths, found)
    except OSError as error:
        raise DataError(f"Cannot write the cache {stem.parent} ({error.strerror}).") from error


def _extend(paths: list[Path], done: np.ndarray, cells: np.ndarray, encode: Encode) -> None:
    for path, size in zip(paths, (*done[:, 1:].sum(0), done.nbytes), strict=True):
        os.truncate(path, size)
    with tqdm(None, "Encoding", len(cells), initial=len(done), unit=" rows", mininterval=1) as bar:
        for start in range(len(done), len(cells), CHUNK):
            rows = encode(cells[start : start + CHUNK])
            sizes = np.array([(len(a), a.nbytes, b.nbytes) for a, b in rows], np.int64)
            for path, parts in zip(paths, (*zip(*rows, strict=True), (sizes,)), strict=True):
                with path.open("ab") as file:
                    file.write(np.concatenate(parts).tobytes())
            bar.update(len(rows))
