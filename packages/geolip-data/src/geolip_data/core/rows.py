"""What every reader returns: raw inputs and labels, with an identity for each row."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from hashlib import sha256
from typing import Any

import numpy as np

from geolip_data.core.identity import combine, distinct, hash_bytes, hash_numbers, mix, numbered

SPLITS = ("train", "val", "test")
TRAIN, VAL, TEST = range(3)
UNKNOWN = 3  # in the place of a split. It sorts last, so a minimum is the earliest known split.


@dataclass(frozen=True)
class Rows:
    """Some rows of a source, in its order. Every array has one item for each."""

    columns: Mapping[str, np.ndarray]
    """The raw inputs."""
    labels: np.ndarray
    """A class's number, a float, or a boolean for each of several labels."""
    given: np.ndarray
    """The split in which the source has the row."""
    ids: np.ndarray
    """Hashes of the raw inputs. Copies have the same."""
    keys: np.ndarray
    """Hashes that also cover the columns which a model ignores, so that all models share them."""
    answers: np.ndarray
    """Hashes of the labels."""
    strata: np.ndarray
    """Each split gets its share of the rows that agree in this."""
    groups: np.ndarray | None = None
    times: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, which: np.ndarray | slice) -> "Rows":
        arrays = {k: v[which] for k, v in vars(self).items() if isinstance(v, np.ndarray)}
        return replace(self, columns={k: v[which] for k, v in self.columns.items()}, **arrays)

    @property
    def units(self) -> np.ndarray:
        """Rows that agree in this go to one split."""
        return self.ids if self.groups is None else self.groups

    def digest(self) -> str:
        """Equal for the same rows with the same labels, in any order and however prepared."""
        return sha256(np.sort(mix(self.keys) ^ self.answers).tobytes()).hexdigest()[:16]


@dataclass
class Source:
    """All the rows that a reader found, and what it has to say of them."""

    origin: str
    columns: Mapping[str, np.ndarray]
    hashes: Mapping[str, np.ndarray]
    """Of the cells of `columns`, and of any other column that could be an input."""
    labels: np.ndarray
    given: np.ndarray
    names: Sequence[str] = ()
    """Of the classes, or of the several labels."""
    groups: np.ndarray | None = None
    times: np.ndarray | None = None
    """The latest rows are held out."""
    is_dated: bool = False
    """Whether `times` are real, so that no training row may be later than a held-out one."""
    repeats: bool = False
    """Whether so few inputs are possible that equal ones are no copies, but count one by one."""
    limit_within: np.ndarray | None = None
    """If it is set, a limit holds for the rows that agree in it, and not for a whole split."""
    usable: np.ndarray | None = None
    """False for a row that turned out to be unreadable."""
    info: dict[str, Any] = field(default_factory=dict)
    """What a model must remember, to read more such data."""
    notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._answers, strata = self._hash_labels()
        keys = ids = self.identify(list(self.columns), self.repeats)
        self.key_columns = list(self.columns)
        if len(self.hashes) > len(self.columns):
            whole = self.identify(list(self.hashes), self.repeats)
            if len(distinct(ids)) > 0.9 * len(distinct(whole)):
                keys, self.key_columns = whole, list(self.hashes)
        marks = ids, keys, self._answers, strata, self.groups, self.times
        self.rows = Rows(self.columns, self.labels, self.given, *marks)

    def identify(self, names: Sequence[str], repeats: bool) -> np.ndarray:
        """Each row's id, for a model that reads these columns."""
        ids = combine({name: self.hashes[name] for name in names})
        if not repeats:
            return ids
        return numbered(mix(ids) ^ self._answers ^ (0 if self.groups is None else self.groups))

    def _hash_labels(self) -> tuple[np.ndarray, np.ndarray]:
        """The answers, and the strata: a row's class, or the rarest of its labels."""
        names = hash_bytes(name.encode() for name in self.names)
        if not len(names):
            return hash_numbers(self.labels), np.zeros(len(self.labels), np.uint64)
        if self.labels.ndim == 1:
            return names[self.labels], names[self.labels]
        answers, strata = np.zeros((2, len(self.labels)), np.uint64)
        firsts = np.unique(self.identify(list(self.columns), False), return_index=True)[1]
        for label in np.lexsort((names, -self.labels[firsts].sum(0))):
            answers[self.labels[:, label]] ^= names[label]
            strata[self.labels[:, label]] = names[label]
        return answers, strata


def objects(items: Collection[Any]) -> np.ndarray:
    """An array with one item a row, even if the items are arrays or tuples."""
    return np.fromiter(items, object, len(items))
