"""Image classification data: find the source, choose the rows, and decode only those."""

import difflib
import math
import os
import statistics
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch

from geolip_data.core.dataset import Dataset, Split
from geolip_data.core.errors import DataError, listing
from geolip_data.core.layout import list_files
from geolip_data.core.limits import memory_bytes
from geolip_data.core.selection import Selection, check_classes, require_train
from geolip_data.core.source import Rows, Source
from geolip_data.images.arrays import read_image_arrays
from geolip_data.images.builtin import NAMES, read_builtin
from geolip_data.images.decode import IMAGE_COLUMNS, decode, native_shape
from geolip_data.images.folders import is_image, read_folders
from geolip_data.images.streaming import CHUNK_BYTES, check_disk, write_split
from geolip_data.sequences.arrays import SUFFIXES as ARRAY_SUFFIXES
from geolip_data.sequences.arrays import features_header
from geolip_data.tables.table import column_names

SHAPE_SAMPLE = 1000
MAX_MIXED_SIDE = 224
MEMORY_SHARE = 0.75
STREAM_SHARE = 0.25  # the trials of a sweep each hold a copy
NAMED_BROKEN = 10


def load_images(
    source: str,
    *,
    cache: Path,
    val_fraction: float = 0.1,
    test_fraction: float = 0.1,
    split_seed: int = 0,
    limit: int | None = None,
    image_size: int | None = None,
    stream: bool | None = None,
    like: dict[str, Any] | None = None,
) -> Dataset:
    """Read a built-in name, class folders, Parquet or arrays as uint8 `image` and int64 `label`.

    Splits that the source lacks are cut from its training rows, stratified and seeded by
    `split_seed`; a fraction of 0 leaves that split None. `limit` caps the rows of each split.
    `image_size` resizes to a square.

    With `stream`, the decoded images are kept in a file and read batch by batch. The default is to
    do so if they would crowd memory. Those files, and downloads, are kept in `cache`.

    `like` is the `info` of an earlier dataset. Images and labels are then brought to its shape
    and classes, and the source needs no training split.
    """
    selection = Selection(val_fraction, test_fraction, split_seed, limit)
    if image_size is not None and image_size < 1:
        raise DataError(f"data.image_size must be at least 1, but is {image_size}.")
    found = _open(os.fspath(source), Path(cache))
    if like is None:
        require_train(source, found.splits)
    classes = found.classes if like is None else like["classes"]
    check_classes(found, classes, "the training data" if like is None else "the model")
    chosen, notes = selection.choose(found)

    shape = like["shape"] if like else _choose_shape(chosen["train"], image_size)
    count, folder = sum(map(len, chosen.values())), Path(cache, "decoded").absolute()
    if stream := _should_stream(stream, count, shape):
        check_disk(folder, count, shape)
        notes.append(f"Streaming from {folder}.")
    decoder = _Decoder(shape, classes, found.skips_broken)
    splits = {
        name: write_split(decoder.examples(rows), shape, folder) if stream else decoder.hold(rows)
        for name, rows in chosen.items()
    }
    notes += decoder.notes()

    info = like
    if info is None:
        mean, std, present = _statistics(splits["train"], shape)
        info = {"shape": shape, "mean": mean, "std": std, "classes": classes}
        if absent := [name for number, name in enumerate(classes) if number not in present]:
            notes.append(f"No training rows for {listing(sorted(absent))}.")
    return Dataset(splits.get("train"), splits.get("val"), splits.get("test"), info, tuple(notes))


def holds_images(path: Path) -> bool:
    """Whether a file's header shows an image column, or `features` that are 4-D or uint8 3-D."""
    if path.suffix.lower() == ".parquet":
        return any(name.lower() in IMAGE_COLUMNS for name in column_names(path))
    if path.suffix.lower() in ARRAY_SUFFIXES:
        axes, is_uint8 = features_header(path)
        return axes == 4 or (axes == 3 and is_uint8)
    return False


class _Decoder:
    """Decodes rows one at a time, and keeps account of those resized or left out."""

    def __init__(self, shape: list[int], classes: list[str], skips_broken: bool) -> None:
        self.shape, self.skips_broken = shape, skips_broken
        self.numbers = {name: number for number, name in enumerate(classes)}
        self.resized = 0
        self.broken: list[str] = []

    def examples(self, rows: Rows) -> Iterator[tuple[np.ndarray, int]]:
        before = len(self.broken)
        for (name, item), label in zip(rows.inputs(), rows.labels, strict=True):
            try:
                pixels, resized = decode(name, item, self.shape)
            except DataError as error:
                if not self.skips_broken:
                    raise
                self.broken.append(str(error))
            else:
                self.resized += resized
                yield pixels, self.numbers[label]
        if len(self.broken) - before == len(rows):
            raise DataError(f"No image of a split of {rows.origin} is readable. {self.broken[-1]}")

    def hold(self, rows: Rows) -> Split:
        images, labels = np.empty((len(rows), *self.shape), dtype=np.uint8), []
        for row, (pixels, label) in enumerate(self.examples(rows)):
            images[row] = pixels
            labels.append(label)
        kept = torch.from_numpy(images[: len(labels)])
        return Split({"image": kept, "label": torch.tensor(labels)})

    def notes(self) -> Iterator[str]:
        if self.resized:
            yield f"Resized {self.resized:,} images to {self.shape[1]}x{self.shape[2]}."
        if count := len(self.broken):
            some = f", the first {NAMED_BROKEN} being" if count > NAMED_BROKEN else ""
            yield f"Skipped {count:,} as unreadable{some}: {' '.join(self.broken[:NAMED_BROKEN])}"


def _open(source: str, cache: Path) -> Source:
    if source in NAMES:
        return read_builtin(source, cache)
    path = os.path.expanduser(source)  # noqa: PTH111 (pathlib raises on an unknown user)
    if os.path.exists(path):  # noqa: PTH110 (pathlib takes "" for the working folder)
        return _read_path(Path(path))
    nearest = difflib.get_close_matches(source.lower(), NAMES, n=1)
    raise DataError(
        f"data.source: {source!r} is neither a built-in name ({', '.join(NAMES)}) nor a path "
        f"that exists{'' if Path(path).is_absolute() else f' under {Path.cwd()}'}."
        + (f" Did you mean {nearest[0]!r}?" if nearest else "")
    )


def _read_path(path: Path) -> Source:
    files = list_files(path) if path.is_dir() else []
    tables = (name for name in files if name.lower().endswith(".parquet"))
    # Hugging Face's image folders may describe their files in a metadata.parquet.
    if path.is_dir() and all(Path(name).stem == "metadata" for name in tables):
        has_arrays = any(name.lower().endswith(ARRAY_SUFFIXES) for name in files)
        if has_arrays and not any("/" in name and is_image(name) for name in files):
            return read_image_arrays(path)
        return read_folders(path, files)
    if path.is_file() and path.suffix.lower() in ARRAY_SUFFIXES:
        return read_image_arrays(path)
    if path.is_file() and is_image(path.name):
        raise DataError(f"data.source: {path} is one image. Give a folder of class folders.")
    from geolip_data.images.parquet import read_parquet

    return read_parquet(path, files)


def _choose_shape(train: Rows, side: int | None) -> list[int]:
    """The size that most images have, or else a square near the median. Grey only if all are."""
    channels = 3 if any(shape[0] == 3 for shape in _native_shapes(train)) else 1
    if side:
        return [channels, side, side]
    sample = train[:: math.ceil(len(train) / SHAPE_SAMPLE)]
    sizes = [shape[1:] for shape in _native_shapes(sample)] or [(1, 1)]
    size = statistics.mode(sizes)
    if sizes.count(size) <= len(sizes) / 2:
        side = min(statistics.median_low(map(min, sizes)), MAX_MIXED_SIDE)
        size = (side // 8 * 8 or side,) * 2  # so that patches of 2, 4 and 8 tile it
    return [channels, *size]


def _native_shapes(rows: Rows) -> Iterator[tuple[int, int, int]]:
    for name, item in rows.inputs():
        with suppress(DataError):  # decoding reports it
            yield native_shape(name, item)


def _should_stream(asked: bool | None, count: int, shape: list[int]) -> bool:
    needed, memory = count * math.prod(shape), memory_bytes()
    if asked is None:
        return needed > STREAM_SHARE * memory
    if not asked and needed > MEMORY_SHARE * memory:
        raise DataError(
            f"{count:,} images of {shape[1]}x{shape[2]} need {needed / 2**30:,.1f} GiB, and the "
            f"limit on this machine is {MEMORY_SHARE * memory / 2**30:,.1f} GiB. Set "
            "data.stream=true, data.image_size or data.limit."
        )
    return asked


def _statistics(train: Split, shape: list[int]) -> tuple[list[float], list[float], set[int]]:
    """Each channel's mean and standard deviation, from a histogram, and the labels present."""
    histograms, present = np.zeros((shape[0], 256), dtype=np.int64), set()
    for batch in train.batches(max(1, CHUNK_BYTES // math.prod(shape))):
        present.update(batch["label"].tolist())
        for counts, channel in zip(histograms, batch["image"].unbind(1), strict=True):
            counts += channel.flatten().bincount(minlength=256).numpy()
    levels = np.arange(256) / 255
    means, stds = [], []
    for counts in histograms:
        mean = np.average(levels, weights=counts)
        std = math.sqrt(np.average((levels - mean) ** 2, weights=counts))
        means.append(round(float(mean), 6))
        stds.append(round(std, 6) or 1.0)  # a constant channel would be divided by zero
    return means, stds, present
