"""One look at every image of a source, for its identity, its size and its depth."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from hashlib import sha256
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from geolip_data.core.errors import DataError
from geolip_data.core.identity import hash_bytes
from geolip_data.core.rows import objects
from geolip_data.portable.pixels import native

FORMAT = 1


@dataclass(frozen=True, slots=True)
class Packed:
    """A cell of a Parquet file that is still on disk."""

    path: Path
    column: str
    row: int

    def __str__(self) -> str:
        return f"{self.path}, row {self.row}"


@dataclass(frozen=True, slots=True)
class Picture:
    """An image that can be read: a path, a `Packed` cell or an array."""

    item: Any
    id: int
    """A hash of its pixels, which is the same in any lossless format."""
    height: int
    width: int
    channels: int
    peak: int
    """The largest value of a 16-bit image, and 0 for any other."""

    def __str__(self) -> str:
        is_array = isinstance(self.item, np.ndarray)
        return f"{self.height}x{self.width} pixels" if is_array else str(self.item)


def contents(cells: Iterable[Any]) -> Iterator[Any]:
    """What `decode` takes, for each of these images in turn."""
    items = (cell.item if isinstance(cell, Picture) else cell for cell in cells)
    for where, run in groupby(items, lambda i: isinstance(i, Packed) and (i.path, i.column)):
        if where:
            from geolip_data.tables.formats import packed_cells

            rows = np.array([item.row for item in run])
            yield from packed_cells(*where, rows)
        else:
            yield from run


def survey(
    cells: np.ndarray, where: Callable[[int], str], cache: Path | None = None
) -> tuple[np.ndarray, dict[int, str]]:
    """A `Picture` for each cell that is not None, and why some files cannot be read, by their row.

    An array that is no image is an error.
    """
    rows = np.flatnonzero([cell is not None for cell in cells])
    path, facts, errors = _cached(cells[rows], cache), np.zeros((len(rows), 5), np.uint64), {}
    with suppress(OSError, ValueError, EOFError):
        facts = np.load(path, allow_pickle=False) if path else facts
    unknown = np.flatnonzero(facts[:, 1] == 0)
    for place, item in zip(unknown, contents(cells[rows[unknown]]), strict=True):
        if item is None:
            continue
        try:
            pixels = native(where(rows[place]), item)
        except DataError as error:
            if not isinstance(item, Path | bytes):
                raise
            errors[int(rows[place])] = str(error)
            continue
        parts = pixels[:1], pixels  # its first row settles it for most
        is_grey = pixels.shape[2] == 3 and all((each == each[..., :1]).all() for each in parts)
        content = (pixels[..., 0] if is_grey else pixels).tobytes() + b"%d" % pixels.shape[1]
        peak = max(1, pixels.max()) if pixels.itemsize == 2 else 0
        facts[place] = np.array([int(hash_bytes([content])[0]), *pixels.shape, peak], np.uint64)
    if path and len(unknown) > len(errors):
        with suppress(OSError):  # it only saves time
            path.parent.mkdir(parents=True, exist_ok=True)
            np.save(path, facts)
    pictures = np.full(len(cells), None)
    found = zip(cells[rows], facts.tolist(), strict=True)
    pictures[rows] = objects([Picture(item, *each) if each[1] else None for item, each in found])
    return pictures, errors


def _cached(cells: np.ndarray, cache: Path | None) -> Path | None:
    """Where the facts of these files are kept, for as long as none of them changes."""
    if cache is None or not all(isinstance(cell, Path | Packed) for cell in cells):
        return None
    digest = sha256(f"{FORMAT} {cells.tolist()}".encode(errors="replace"))
    for file in dict.fromkeys(cell.path if isinstance(cell, Packed) else cell for cell in cells):
        with suppress(OSError):
            stat = file.stat()
            digest.update(f"{stat.st_ino} {stat.st_size} {stat.st_ctime_ns}".encode())
    return cache / "surveys" / f"{digest.hexdigest()[:24]}.npy"
