"""An encoder's states for some rows: computed once, kept on disk, and mapped into memory.

The files are named for the rows' content. One holds float16 states, one row's after another's, one
their float32 summaries, and one their sizes. Unfinished ones go on from their last whole chunk.
"""

import hashlib
from collections.abc import Callable, Iterator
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
from geolip_data.encoders.frozen import Encoded

FORMAT = 2
CHUNK = 256  # rows
SHIPPED = 0.1  # of memory. Larger states reach a sweep's workers by their path.

Encode = Callable[[np.ndarray], list[Encoded]]


class States(Ragged):
    """Its batches have `states`, and each row's `length` and `summary`."""

    def __init__(
        self,
        path: Path | None,
        lengths: np.ndarray,
        summaries: np.ndarray,
        values: np.ndarray | None = None,
    ) -> None:
        try:
            flat = np.memmap(str(path), np.float16, "r") if values is None else values
        except OSError as error:
            raise DataError(
                f"Cannot read {path}: {error.strerror}. Every machine of a sweep needs it there."
            ) from error
        super().__init__(np.asarray(flat).reshape(lengths.sum(), -1), lengths)
        self.path, self.summaries, self.sizes = path, summaries, torch.tensor(lengths)

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        is_small = self.values.nbytes < SHIPPED * memory_bytes() or self.path is None
        return States, (self.path, self.lengths, self.summaries, self.values if is_small else None)

    def select(self, key: str, index: Tensor) -> dict[str, Tensor]:
        slot, rows = key.removeprefix("states"), index.numpy()
        own = {f"length{slot}": self.lengths[rows], f"summary{slot}": self.summaries[rows]}
        return super().select(key, index) | {
            name: torch.from_numpy(each) for name, each in own.items()
        }

    def content(self) -> Iterator[bytes]:
        """That of the inputs and the encoder, since the states' last bits depend on the device."""
        return iter([self.path.name.encode()]) if self.path else super().content()


def cached_states(folder: Path | None, key: str, cells: np.ndarray, encode: Encode) -> States:
    """`key` identifies all that the states of these cells rest on. Without a folder, none is kept."""
    if folder is None:
        states, summaries = zip(*encode(cells), strict=True)
        lengths = np.array([len(each) for each in states])
        return States(None, lengths, torch.stack(summaries).numpy(), torch.cat(states).numpy())
    name = hashlib.sha256(f"{FORMAT} {key}".encode()).hexdigest()[:24]
    paths = [
        (folder / "encoded" / f"{name}.{kind}").absolute()
        for kind in ("states", "summaries", "index")
    ]
    try:
        with FileLock(paths[0].with_suffix(".lock")):
            for path in paths:
                path.touch()
            index = np.fromfile(paths[2], np.int64)  # each row's length, and its bytes in each file
            index = index[: len(index) // 3 * 3].reshape(-1, 3)
            index = index[(index[:, 1:].cumsum(0) <= [p.stat().st_size for p in paths[:2]]).all(1)]
            if len(index) < len(cells):
                _extend(paths, index[: len(index) // CHUNK * CHUNK], cells, encode)
            lengths = np.fromfile(paths[2], np.int64)[::3].copy()
            return States(
                paths[0], lengths, np.fromfile(paths[1], np.float32).reshape(len(cells), -1)
            )
    except OSError as error:
        raise DataError(f"Cannot write the cache {paths[0].parent} ({error.strerror}).") from error


def _extend(paths: list[Path], done: np.ndarray, cells: np.ndarray, encode: Encode) -> None:
    with (
        paths[0].open("ab") as states,
        paths[1].open("ab") as summaries,
        paths[2].open("ab") as index,
        tqdm(
            desc="Encoding", total=len(cells), initial=len(done), unit=" rows", mininterval=1
        ) as bar,
    ):
        for file, size in zip(
            (states, summaries, index), (*done[:, 1:].sum(0), done.nbytes), strict=True
        ):
            file.truncate(size)
        for start in range(len(done), len(cells), CHUNK):
            rows = encode(cells[start : start + CHUNK])
            sizes = torch.tensor([(len(a), a.nbytes, b.nbytes) for a, b in rows])
            for file, parts in zip(
                (states, summaries, index), (*zip(*rows, strict=True), [sizes]), strict=True
            ):
                file.write(torch.cat(list(parts)).numpy().tobytes())
                file.flush()
            bar.update(len(rows))
