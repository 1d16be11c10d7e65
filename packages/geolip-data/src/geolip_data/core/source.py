"""What a reader finds in a source: all the labels, and a way to get the inputs later."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from geolip_data.core.errors import first_of

# For ascending positions: each input's name in messages, and its text, path, bytes or array.
Fetch = Callable[[np.ndarray], Iterator[tuple[str, Any]]]


@dataclass(frozen=True)
class Rows:
    """Some rows of one split of a source, in the source's order."""

    origin: str
    numbers: np.ndarray  # positions for `fetch`, ascending
    labels: np.ndarray  # class names, or floats
    fetch: Fetch
    # What no two splits may share, by its name in messages. Splits are cut along the first.
    keys: dict[str, np.ndarray] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, which: np.ndarray | slice) -> "Rows":
        keys = {name: values[which] for name, values in self.keys.items()}
        return replace(self, numbers=self.numbers[which], labels=self.labels[which], keys=keys)

    @property
    def strata(self) -> np.ndarray:
        return self.labels if self.labels.dtype == object else np.zeros(len(self))

    def inputs(self) -> Iterator[tuple[str, Any]]:
        return self.fetch(self.numbers)


@dataclass(frozen=True)
class Source:
    """The rows of each split, and the classes, or None if the labels are numbers."""

    splits: dict[str, Rows]  # by "train", "val" and "test"
    classes: list[str] | None
    notes: tuple[str, ...] = ()
    info: dict[str, Any] = field(default_factory=dict)  # what a model remembers of the reading
    skips_broken: bool = False  # whether a broken image is left out with a note, or is an error
    repeated: int = 0  # rows left out, as a later split has them too


def joined(parts: Sequence[Rows]) -> Rows:
    """The rows of several files, none of them empty."""
    if len(parts) == 1:
        return parts[0]
    ends = np.cumsum([part.numbers[-1] + 1 for part in parts])
    spans = list(zip(parts, [0, *ends], ends, strict=False))

    def fetch(numbers: np.ndarray) -> Iterator[tuple[str, Any]]:
        for part, start, end in spans:
            first, last = numbers.searchsorted([start, end])
            yield from part.fetch(numbers[first:last] - start)

    shared = [name for name in parts[0].keys if all(name in part.keys for part in parts)]
    return Rows(
        first_of([part.origin for part in parts]),
        np.concatenate([part.numbers + start for part, start, _ in spans]),
        np.concatenate([part.labels for part in parts]),
        fetch,
        {name: np.concatenate([part.keys[name] for part in parts]) for name in shared},
    )
