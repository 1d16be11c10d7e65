"""Images, as pixels of one shape."""

import math
import statistics
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

from geolip_data.core.errors import DataError
from geolip_data.core.limits import memory_bytes
from geolip_data.core.split import Split
from geolip_data.core.stored import CHUNK_BYTES, Streamed
from geolip_data.images.survey import Picture, contents
from geolip_data.inputs.base import Cells, Input, Parts
from geolip_data.portable.pixels import Frame, decoded

SHAPE_SAMPLE = 1000
MAX_MIXED_SIDE = 224
MEMORY_SHARE = 0.75
STREAM_SHARE = 0.2  # for one split, since the trials of a sweep each hold a copy
CLEAR = 0.05  # of the images have clear parts, in a set whose opacity is a channel


class Pixels(Input):
    """uint8 `image` (N, C, H, W). `info` gets the `shape`, and each channel's `mean` and `std`."""

    _train: tuple[Cells | None, Parts] = None, {}  # so that they are decoded once

    def fit(self, train: Cells) -> list[str]:
        notes = self.choose_frame(train, may_be_clear="ground" not in self.info)
        self._train = train, self.encode(train)
        shape, levels = self.info["shape"], np.arange(256) / 255
        counts = np.zeros((shape[0], 256), dtype=np.int64)
        for batch in Split(self._train[1]).batches(max(1, CHUNK_BYTES // math.prod(shape))):
            for channel, values in enumerate(torch.cat([*batch.values()]).unbind(1)):
                counts[channel] += values.flatten().bincount(minlength=256).numpy()
        means = counts @ levels / counts.sum(1)
        stds = np.sqrt((counts * (levels - means[:, None]) ** 2).sum(1) / counts.sum(1))
        # A constant channel would be divided by zero.
        self.info["std"] = [round(float(std), 6) or 1.0 for std in stds]
        self.info["mean"] = [round(float(mean), 6) for mean in means]
        if streamed := [part for part in self._train[1].values() if isinstance(part, Streamed)]:
            notes.append(f"Streaming from {streamed[0].path.parent}.")
        return notes

    def encode(self, cells: Cells) -> Parts:
        if cells is self._train[0]:
            return self._train[1]
        parts: Parts = {}
        for column, key in self.keys("image").items():
            shape, images = (len(cells[column]), *self.info["shape"]), self.decoded(cells[column])
            if self._should_stream(shape):
                folder = Path(self.reading.cache or "", "decoded").absolute()
                parts[key] = Streamed.write(images, shape, folder)
            else:
                record = np.dtype((np.uint8, shape[1:]))
                parts[key] = torch.from_numpy(np.fromiter(images, record, shape[0]))
        return parts

    def decoded(self, cells: np.ndarray) -> Iterator[np.ndarray]:
        return decoded(contents(cells), self.info, self.first)

    def choose_frame(self, train: Cells, may_be_clear: bool) -> list[str]:
        """The size that most have, or else a square near the median. Grey only if all are."""
        pictures: list[Picture] = [each for name in self.columns for each in train[name] if each]
        channels = 3 if any(each.channels > 1 for each in pictures) else 1
        if may_be_clear and sum(each.channels == 4 for each in pictures) > CLEAR * len(pictures):
            channels = 4
        some = pictures[:: -(-len(pictures) // SHAPE_SAMPLE) or 1]
        sizes = [(each.height, each.width) for each in some] or [(1, 1)]
        size: Any = statistics.mode(sizes)
        if sizes.count(size) <= len(sizes) / 2:
            side = min(statistics.median_low(map(min, sizes)), MAX_MIXED_SIDE)
            size = (side // 8 * 8 or side,) * 2  # so that patches of 2, 4 and 8 tile it
        size = (self.reading.image_size,) * 2 if self.reading.image_size else size
        self.info["shape"], notes = [channels, *size], []
        if resized := sum((each.height, each.width) != size for each in pictures):
            notes.append(f"Resized {resized:,} training images to {size[0]}x{size[1]}.")
        if Frame.of(self.info).colour_bits == 8:
            pictures = [e for e in pictures if e.channels == 1 or isinstance(e.item, np.ndarray)]
        if (peak := max((each.peak for each in pictures), default=0)) and "white" not in self.info:
            self.info["white"] = 2 ** max(8, peak.bit_length()) - 1  # such as 1,023 for ten bits
            notes.append(f"16-bit values are scaled so that {self.info['white']:,} is white.")
        return notes

    def _should_stream(self, shape: tuple[int, ...]) -> bool:
        needed, memory, asked = math.prod(shape), memory_bytes(), self.reading.stream
        if asked is None:
            return needed > STREAM_SHARE * memory
        if not asked and needed > MEMORY_SHARE * memory:
            raise DataError(
                f"{shape[0]:,} images of {shape[2]}x{shape[3]} need {needed / 2**30:,.1f} GiB, and "
                f"the limit on this machine is {MEMORY_SHARE * memory / 2**30:,.1f} GiB. Set "
                "data.stream=true, data.image_size or data.limit."
            )
        return asked
