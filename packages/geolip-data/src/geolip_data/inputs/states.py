"""Texts and images, as a frozen encoder's states."""

import json
from abc import abstractmethod

import numpy as np

from geolip_data.encoders.cache import cached_states
from geolip_data.encoders.frozen import FrozenEncoder
from geolip_data.inputs.base import Cells, Input, Parts
from geolip_data.inputs.pixels import Pixels
from geolip_data.portable.pixels import Frame
from geolip_data.portable.states import Encoded


class EncoderStates(Input):
    """`states` (B, L, D), zero past each row's `length`, and a `summary` of the whole row. `info`
    gets their `widths`."""

    encoder: FrozenEncoder

    def fit(self, train: Cells) -> list[str]:
        if count := self.reading.encoder_layers:
            self.info["encoder_top"] = self.encoder.top_config(count)
        elif self.reading.state_layers:
            self.info["state_layers"] = self.reading.state_layers
        return []

    @property
    def layers(self) -> int | None:
        return self.info.get("state_layers")

    @property
    def below(self) -> int:
        """The states are those that go into so many of the top layers, which a model fine-tunes."""
        return self.info.get("encoder_top", {}).get("num_hidden_layers", 0)

    def encode(self, cells: Cells) -> Parts:
        parts: Parts = {}
        for column, slot in self.keys("").items():
            read = [self.encoder.digest, *filter(None, (self.layers, -self.below))]
            name = json.dumps([*read, *self._rest_on(cells[column])])  # runs' fingerprints hold it
            found = cached_states(self.reading.cache, name, cells[column], self._states)
            self.info.setdefault(f"widths{slot}", [found.values.shape[1], found.summaries.shape[1]])
            parts[f"states{slot}"] = found
        return parts

    @abstractmethod
    def _rest_on(self, cells: np.ndarray) -> list[object]:
        """All that the states of these cells depend on, beside the encoder's files."""

    @abstractmethod
    def _states(self, cells: np.ndarray) -> list[Encoded]: ...


class TextStates(EncoderStates):
    def fit(self, train: Cells) -> list[str]:
        self.info["max_length"] = self.reading.max_length
        return super().fit(train)

    def _rest_on(self, cells: np.ndarray) -> list[object]:
        return [self.encoder.prompt, self.info["max_length"], cells.tolist()]

    def _states(self, cells: np.ndarray) -> list[Encoded]:
        return self.encoder.text_states(cells, self.info["max_length"], self.layers, self.below)


class ImageStates(EncoderStates, Pixels):
    """An image is cropped if the encoder's own processor does so."""

    def fit(self, train: Cells) -> list[str]:
        self.info.setdefault("fit", "crop" if self.encoder.crops else "pad")
        return super().fit(train) + self.choose_frame(train, may_be_clear=False)

    def _rest_on(self, cells: np.ndarray) -> list[object]:
        return [Frame.of(self.info), [getattr(cell, "id", None) for cell in cells]]

    def _states(self, cells: np.ndarray) -> list[Encoded]:
        images = np.stack([*self.decoded(cells)])
        return self.encoder.image_states(images, self.layers, self.below)
