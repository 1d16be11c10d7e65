"""What a reader finds in a source: all the labels, and a way to get images later."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np


@dataclass(frozen=True)
class Rows:
    """Some rows of one split of a source, in the source's order."""

    origin: str
    numbers: np.ndarray  # positions in that split, ascending
    labels: np.ndarray  # class names
    # For ascending positions: each image's name in messages, and its file's bytes or its pixels.
    fetch: Callable[[np.ndarray], Iterator[tuple[str, bytes | np.ndarray]]]

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, which: np.ndarray | slice) -> "Rows":
        return replace(self, numbers=self.numbers[which], labels=self.labels[which])

    def images(self) -> Iterator[tuple[str, bytes | np.ndarray]]:
        return self.fetch(self.numbers)


@dataclass(frozen=True)
class Source:
    splits: dict[str, Rows]  # by "train", "val" and "test"
    classes: list[str]
    notes: tuple[str, ...] = ()
