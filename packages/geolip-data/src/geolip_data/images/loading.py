"""Image classification data: find the source, choose the rows, and decode only those."""

import difflib
import math
import os
import statistics
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from geolip_data.core.dataset import Dataset, Split
from geolip_data.core.errors import DataError, listing
from geolip_data.core.hub import is_on_hub
from geolip_data.core.layout import existing, list_files
from geolip_data.core.limits import memory_bytes
from geolip_data.core.reading import Reading
from geolip_data.core.selection import select, truth
from geolip_data.core.source import Rows, Source
from geolip_data.images.arrays import read_image_arrays
from geolip_data.images.builtin import NAMES, read_builtin
from geolip_data.images.decode import IMAGE_COLUMNS, brightest, decode, native_shape
from geolip_data.images.folders import is_image, read_folders
from geolip_data.images.metadata import is_metadata, read_metadata
from geolip_data.images.streaming import CHUNK_BYTES, check_disk, write_split
from geolip_data.sequences.arrays import SUFFIXES as ARRAY_SUFFIXES
from geolip_data.sequences.arrays import outline
from geolip_data.tables.table import read_table

SHAPE_SAMPLE = 1000
MAX_MIXED_SIDE = 224
MEMORY_SHARE = 0.75
STREAM_SHARE = 0.25  # the trials of a sweep each hold a copy
NAMED_BROKEN = 10
DARK = 16


def load_images(
    source: str,
    *,
    cache: Path,
    image_size: int | None = None,
    stream: bool | None = None,
    classes: str = "top",
    **settings: Any,
) -> Dataset:
    """Read a built-in name, folders, Parquet or arrays as uint8 `image`, and `label` or `target`.

    `image_size` resizes to a square. Of nested folders, `classes` takes the `top` or the `leaves`.
    With `stream`, the decoded images are kept in a file and read batch by batch. The default is to
    do so if they would crowd memory. Those files, and downloads, are kept in `cache`.

    `settings` are the fields of `Reading`. Splits that the source lacks are cut from its training
    rows, stratified and seeded by `split_seed`; a fraction of 0 leaves that split None. `limit`
    caps the rows of each split. `like` is the `info` of an earlier dataset. Images and labels are
    then brought to its shape and classes, and the source needs no training split.
    """
    reading = Reading(**settings)
    if image_size is not None and image_size < 1:
        raise DataError(f"data.image_size must be at least 1, but is {image_size}.")
    found = find_images(source, Path(cache), classes, reading)
    chosen, notes = found.splits, []
    info = reading.like or found.info | {"shape": _choose_shape(chosen["train"], image_size)}
    if reading.like is None and reading.reader > 1 and (white := white_of(chosen["train"])):
        info["white"] = white
        notes.append(f"16-bit values are scaled so that {white:,} is white.")

    shape = info["shape"]
    count, folder = sum(map(len, chosen.values())), Path(cache, "decoded").absolute()
    if stream := _should_stream(stream, count, shape):
        check_disk(folder, count, shape)
        notes.append(f"Streaming from {folder}.")
    decoder = _Decoder(info, found)
    key = "label" if found.classes else "target"
    splits = {
        name: write_split(decoder.examples(rows), shape, folder, key)
        if stream
        else decoder.hold(rows, key)
        for name, rows in chosen.items()
    }
    notes += decoder.notes()

    if reading.like is None:
        info["mean"], info["std"], peak = _statistics(splits["train"], shape)
        if peak < DARK:
            notes.append(
                f"The brightest pixel is {peak} of 255. Of 16-bit colour, only the upper 8 bits "
                "are read."
            )
        present = set(splits["train"].labels().tolist()) if found.classes else set()
        if absent := [name for n, name in enumerate(found.classes or ()) if n not in present]:
            notes.append(f"No training rows for {listing(sorted(absent))}.")
    return Dataset.of(found, splits, info, notes)


def find_images(source: str, cache: Path, classes: str, reading: Reading) -> Source:
    """The rows of each split, with no image decoded."""
    return select(source, _open(os.fspath(source), cache, classes == "leaves", reading), reading)


def white_of(train: Rows) -> int | None:
    """For 16-bit images, the top of the fewest bits that hold all their values, as 1,023 for 10."""

    def peaks(rows: Rows) -> Iterator[int]:
        for name, item in rows.inputs():
            with suppress(DataError):  # decoding reports it
                if (peak := brightest(name, item)) is not None:
                    yield peak

    if next(peaks(train[:: math.ceil(len(train) / SHAPE_SAMPLE)]), None) is None:
        return None
    return 2 ** max(8, max(peaks(train)).bit_length()) - 1


def holds_images(path: Path) -> bool:
    """Whether a file's header shows an image column, or `features` that are 4-D or uint8 3-D."""
    if path.suffix.lower() == ".parquet":
        return any(name.lower() in IMAGE_COLUMNS for name in read_table(path).names)
    if path.suffix.lower() in ARRAY_SUFFIXES:
        features = outline(path)["features"]
        return features.ndim == 4 or (features.ndim == 3 and features.dtype == np.uint8)
    return False


class _Decoder:
    """Decodes rows one at a time, and keeps account of those resized or left out."""

    def __init__(self, info: dict[str, Any], found: Source) -> None:
        self.shape, self.white = info["shape"], info.get("white")
        self.classes, self.skips_broken = found.classes, found.skips_broken
        self.resized = 0
        self.broken: list[str] = []

    def examples(self, rows: Rows) -> Iterator[tuple[np.ndarray, float]]:
        before, (labels,) = len(self.broken), truth(rows.labels, self.classes).values()
        for (name, item), label in zip(rows.inputs(), labels.tolist(), strict=True):
            try:
                pixels, resized = decode(name, item, self.shape, self.white)
            except DataError as error:
                if not self.skips_broken:
                    raise
                self.broken.append(str(error))
            else:
                self.resized += resized
                yield pixels, label
        if len(self.broken) - before == len(rows):
            raise DataError(f"No image of a split of {rows.origin} is readable. {self.broken[-1]}")

    def hold(self, rows: Rows, key: str) -> Split:
        images, labels = np.empty((len(rows), *self.shape), dtype=np.uint8), []
        for row, (pixels, label) in enumerate(self.examples(rows)):
            images[row] = pixels
            labels.append(label)
        kept = torch.from_numpy(images[: len(labels)])
        return Split({"image": kept, key: torch.tensor(labels)})

    def notes(self) -> Iterator[str]:
        if self.resized:
            yield f"Resized {self.resized:,} images to {self.shape[1]}x{self.shape[2]}."
        if count := len(self.broken):
            some = f", the first {NAMED_BROKEN} being" if count > NAMED_BROKEN else ""
            yield f"Skipped {count:,} as unreadable{some}: {' '.join(self.broken[:NAMED_BROKEN])}"


def _open(source: str, cache: Path, leaves: bool, reading: Reading) -> Source:
    if source in NAMES:
        if reading.target == "number" or reading.group_column:
            raise DataError(f"{source} has classes, and takes no data.target=number or group.")
        found = read_builtin(source, cache)
        return replace(found, classes=reading.like["classes"]) if reading.like else found
    if is_on_hub(source):
        return _read_path(existing(source), leaves, reading)
    path = os.path.expanduser(source)  # noqa: PTH111 (pathlib raises on an unknown user)
    if os.path.exists(path):  # noqa: PTH110 (pathlib takes "" for the working folder)
        return _read_path(Path(path), leaves, reading)
    nearest = difflib.get_close_matches(source.lower(), NAMES, n=1)
    raise DataError(
        f"data.source: {source!r} is neither a built-in name ({', '.join(NAMES)}) nor a path "
        f"that exists{'' if Path(path).is_absolute() else f' under {Path.cwd()}'}."
        + (f" Did you mean {nearest[0]!r}?" if nearest else "")
    )


def _read_path(path: Path, leaves: bool, reading: Reading) -> Source:
    files = list_files(path) if path.is_dir() else []
    tables = (name for name in files if name.lower().endswith(".parquet"))
    # Hugging Face's image folders may describe their files in a metadata.parquet.
    if path.is_dir() and all(map(is_metadata, tables)):
        has_arrays = any(name.lower().endswith(ARRAY_SUFFIXES) for name in files)
        if has_arrays and not any("/" in name and is_image(name) for name in files):
            return read_image_arrays(path, reading)
        listed = read_metadata(path, files, reading) if reading.reader > 1 else None
        return listed or read_folders(path, files, reading, leaves)
    if path.is_file() and path.suffix.lower() in ARRAY_SUFFIXES:
        return read_image_arrays(path, reading)
    if path.is_file() and is_image(path.name):
        raise DataError(f"data.source: {path} is one image. Give a folder of class folders.")
    from geolip_data.images.parquet import read_parquet

    return read_parquet(path, files, reading)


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


def _statistics(train: Split, shape: list[int]) -> tuple[list[float], list[float], int]:
    """Each channel's mean and standard deviation, from a histogram, and the largest value."""
    histograms = np.zeros((shape[0], 256), dtype=np.int64)
    for batch in train.batches(max(1, CHUNK_BYTES // math.prod(shape))):
        for counts, channel in zip(histograms, batch["image"].unbind(1), strict=True):
            counts += channel.flatten().bincount(minlength=256).numpy()
    levels = np.arange(256) / 255
    means, stds = [], []
    for counts in histograms:
        mean = np.average(levels, weights=counts)
        std = math.sqrt(np.average((levels - mean) ** 2, weights=counts))
        means.append(round(float(mean), 6))
        stds.append(round(std, 6) or 1.0)  # a constant channel would be divided by zero
    return means, stds, int(np.flatnonzero(histograms.sum(0))[-1])
