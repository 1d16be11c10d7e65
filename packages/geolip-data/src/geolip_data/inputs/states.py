"""Texts and images, as a frozen encoder's states."""

import json
from collections.abc import Callable

import numpy as np
import torch

from geolip_data.encoders.cache import cached_states
from geolip_data.encoders.frozen import Encoded
from geolip_data.images.decode import Frame
from geolip_data.inputs.base import Cells, Input, Parts, slots
from geolip_data.inputs.pixels import Pixels


class TextStates(Input):
    """`states` (B, L, D), zero past each row's `length`, and a `summary` of the whole row. `info`
    gets their `widths`."""

    def fit(self, train: Cells) -> list[str]:
        self.info["max_length"] = self.reading.max_length
        return []

    def encode(self, cells: Cells) -> Parts:
        parts: Parts = {}
        for column, key in self.keys("states").items():
            assert self.encoder
            about, run = self._encoding(cells[column])
            name = json.dumps([self.encoder.digest, *about])
            parts[key] = found = cached_states(self.reading.cache, name, cells[column], run)
            self.info.setdefault(
                f"widths{slots(self.info)[column]}",
                [found.values.shape[1], found.summaries.shape[1]],
            )
        return parts

    def _encoding(
        self, cells: np.ndarray
    ) -> tuple[list[object], Callable[[np.ndarray], list[Encoded]]]:
        """All that the states of these cells depend on, and what computes those of some."""
        encoder = self.encoder
        assert encoder
        length = self.info["max_length"]
        return [encoder.prompt, length, cells.tolist()], lambda some: encoder.text_states(
            some, length
        )


class ImageStates(TextStates):
    """The same for the patches of an image, which is cropped if the encoder's processor does so."""

    def fit(self, train: Cells) -> list[str]:
        assert self.encoder
        self.info.setdefault("fit", "crop" if self.encoder.crops else "pad")
        return self._pixels.choose_frame(train, may_be_clear=False)

    @property
    def _pixels(self) -> Pixels:
        return Pixels(self.columns, self.info, self.reading, first=self.first)

    def _encoding(
        self, cells: np.ndarray
    ) -> tuple[list[object], Callable[[np.ndarray], list[Encoded]]]:
        def run(some: np.ndarray) -> list[Encoded]:
            assert self.encoder
            return self.encoder.image_states(
                torch.from_numpy(np.stack([*self._pixels.decoded(some)]))
            )

        return [Frame.of(self.info), [getattr(cell, "id", None) for cell in cells]], run
