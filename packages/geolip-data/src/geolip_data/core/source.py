"""What a reader finds in a source: all the labels, and a way to get the inputs later."""

import unicodedata
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Rows:
    """Some rows of one split of a source, in the source's order."""

    origin: str
    numbers: np.ndarray  # positions in that split, ascending
    labels: np.ndarray  # class names
    # For ascending positions: each input's name in messages, and its path, bytes or array.
    fetch: Callable[[np.ndarray], Iterator[tuple[str, Any]]]

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, which: np.ndarray | slice) -> "Rows":
        return replace(self, numbers=self.numbers[which], labels=self.labels[which])

    def inputs(self) -> Iterator[tuple[str, Any]]:
        return self.fetch(self.numbers)


@dataclass(frozen=True)
class Source:
    """The splits that a source came with, and its classes."""

    splits: dict[str, Rows]  # by "train", "val" and "test"
    classes: list[str]
    notes: tuple[str, ...] = ()
    skips_broken: bool = False  # whether a broken image is left out with a note, or is an error


def tidy(name: object) -> str:
    """Names that look the same are one class."""
    return unicodedata.normalize("NFC", str(name)).strip()


def in_order(names: Iterable[str]) -> list[str]:
    """The distinct names, with numbers by value."""
    return sorted(set(names), key=lambda name: (name.isdecimal() and len(name), name))
