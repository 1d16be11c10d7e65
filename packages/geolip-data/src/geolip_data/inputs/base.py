"""What every kind of input does."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor

from geolip_data.core.stored import Stored
from geolip_data.encoders import FrozenEncoder
from geolip_data.reading import Reading

Cells = Mapping[str, np.ndarray]  # the raw inputs of some rows, by column
Parts = dict[str, Tensor | Stored]


@dataclass
class Input(ABC):
    """All of a source's columns of one kind. What it learns goes into `info`, as JSON."""

    columns: list[str]
    info: dict[str, Any]
    reading: Reading
    encoder: FrozenEncoder | None = None
    first: int = 0
    """The number of the first row in messages."""

    @abstractmethod
    def fit(self, train: Cells) -> list[str]:
        """Learn from the training rows, and return any notes."""

    @abstractmethod
    def encode(self, cells: Cells) -> Parts: ...

    def keys(self, name: str) -> dict[str, str]:
        """Each column's key in a batch."""
        return {column: name + slots(self.info)[column] for column in self.columns}


def slots(info: Mapping[str, Any]) -> dict[str, str]:
    """The endings of the keys of each image, text and vector: `tokens`, `tokens.1` and so on."""
    kinds = "image", "text", "vector"
    names = [c["name"] for kind in kinds for c in info["columns"] if c["kind"] == kind]
    return {name: f".{number}" if number else "" for number, name in enumerate(names)}
