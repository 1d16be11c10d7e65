"""Data from memory as ordinary files, in a folder that is named for their content."""

import hashlib
import io
import json
import re
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from geolip_data.core.errors import DataError
from geolip_data.memory.convert import Content, as_files
from geolip_data.portable.pixels import WHITE, to_uint8

FORMAT = 1
MARKER = ".geolip-data.json"
ACCEPTED = (
    "data= takes a polars or pandas frame, a pair (X, y), a list of texts for a language model, "
    "a list of frames for protein assays, or a dict of these with the keys train, val and test."
)


def save_data(data: Any, folder: Path) -> str:
    """Write `data` in `folder/NAME`, unless it is there, and return NAME, a hash of the content.

    `data` is a frame, `(X, y)`, a list of texts, a list of frames, or a dict of these by split.
    Tables, texts and encoded images become Parquet, and arrays of numbers become .npz.
    """
    try:
        files = as_files(data)
    except DataError as error:
        raise DataError(f"{error} {ACCEPTED}") from error
    name = _fingerprint(files)
    target = folder / name
    if (target / MARKER).is_file():
        return name
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=folder, prefix=".") as scratch:
            draft = Path(scratch, name)
            for path, content in files.items():
                _write(draft / path, content)
            (draft / MARKER).write_text(json.dumps({"format": FORMAT}))
            draft.rename(target)
    except (OSError, UnicodeError) as error:
        if not (target / MARKER).is_file():  # else another process was first
            raise DataError(f"Cannot save the data in {target}: {error}.") from error
    return name


def stored_data(folder: Path, name: str) -> Path:
    """The source to load for a name that `save_data` returned."""
    path = folder / name
    if not re.fullmatch("[0-9a-f]{16}", name) or not (path / MARKER).is_file():
        raise DataError(f"{folder} holds no saved data named {name!r}. Pass data= again.")
    try:
        is_newer = json.loads((path / MARKER).read_text())["format"] > FORMAT
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise DataError(f"{path} is damaged. Delete it, and pass data= again.") from error
    if is_newer:
        raise DataError(f"{path} was saved by a newer version. Upgrade to read it.")
    return path


def _fingerprint(files: dict[str, Content]) -> str:
    """Of the values, since the bytes of a Parquet or PNG file depend on its writer."""
    digest = hashlib.sha256(f"format {FORMAT}".encode())
    for path, content in sorted(files.items()):
        for name, values in content.items():
            cells = [values] if isinstance(values, np.ndarray) else values
            digest.update(json.dumps([path, name, cells], default=_summary).encode())
    return digest.hexdigest()[:16]


def _summary(cell: bytes | np.ndarray) -> list[Any]:
    if isinstance(cell, bytes):
        return [hashlib.sha256(cell).hexdigest()]
    return [cell.dtype.str, cell.shape, hashlib.sha256(np.ascontiguousarray(cell).data).hexdigest()]


def _write(path: Path, content: dict[str, Any]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".npz":
        np.savez(path, **content)
        return
    import pyarrow as pa
    import pyarrow.parquet as pq

    columns = {
        name: [_png(cell) if isinstance(cell, np.ndarray) else cell for cell in cells]
        for name, cells in content.items()
    }
    pq.write_table(pa.table(columns), path)


def _png(pixels: np.ndarray) -> bytes:
    from PIL import Image

    if len(pixels) > 1 and pixels.dtype != np.uint8:  # Pillow writes no colour of 16 bits
        pixels = to_uint8(pixels, WHITE)
    image = Image.fromarray(pixels[0] if len(pixels) == 1 else pixels.transpose(1, 2, 0))
    image.save(file := io.BytesIO(), "PNG", compress_level=1)
    return file.getvalue()
