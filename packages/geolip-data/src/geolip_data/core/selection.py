"""Which rows of a source go in which split."""

from collections.abc import Collection
from dataclasses import dataclass

from geolip_data.core.errors import DataError, listing
from geolip_data.core.source import Rows, Source
from geolip_data.core.stratify import hold_out, subset


@dataclass(frozen=True)
class Selection:
    """The settings by which missing splits are cut, and rows are capped."""

    val_fraction: float
    test_fraction: float
    seed: int
    limit: int | None

    def __post_init__(self) -> None:
        for name, fraction in self._fractions.items():
            if not 0 <= fraction < 1:
                raise DataError(
                    f"data.{name}_fraction must be at least 0 and below 1, but is {fraction}."
                )
        if self.val_fraction + self.test_fraction >= 1:
            raise DataError("data.val_fraction and data.test_fraction must add up to less than 1.")
        if self.limit is not None and self.limit < 1:
            raise DataError(f"data.limit must be at least 1, but is {self.limit}.")

    @property
    def _fractions(self) -> dict[str, float]:
        return {"test": self.test_fraction, "val": self.val_fraction}

    def choose(self, found: Source) -> tuple[dict[str, Rows], list[str]]:
        """The rows of each split, and the notes so far."""
        chosen, notes = _cut(found.splits, self._fractions, self.seed), list(found.notes)
        limit = self.limit
        if limit is not None and (largest := max(map(len, chosen.values()))) > limit:
            notes.append(f"data.limit keeps {limit:,} rows a split; the largest had {largest:,}.")
            chosen = {k: rows[subset(rows.labels, limit, self.seed)] for k, rows in chosen.items()}
        return chosen, notes


def require_train(source: str, splits: Collection[str]) -> None:
    if "train" not in splits:
        raise DataError(
            f"data.source: {source} holds only {listing(splits)} data. "
            "Training needs a file or folder named train."
        )


def check_classes(source: Source, classes: list[str], owner: str) -> None:
    for rows in source.splits.values():
        if unknown := set(rows.labels) - set(classes):
            raise DataError(
                f"{rows.origin} has labels that {owner} lacks: {listing(sorted(unknown))}. "
                f"The classes are {listing(classes)}."
            )
    if len(classes) < 2:
        raise DataError(f"data.source: {owner} has one class, {listing(classes)}, and needs two.")


def _cut(given: dict[str, Rows], fractions: dict[str, float], seed: int) -> dict[str, Rows]:
    """Cut the missing splits from train, in turn, each as a fraction of all its rows."""
    splits = dict(given)
    for name, fraction in fractions.items():
        if name in given or "train" not in given or fraction == 0:
            continue
        rows = splits["train"]
        held = hold_out(rows.labels, max(1, round(fraction * len(given["train"]))), seed)
        if not held.any():
            raise DataError(
                f"{rows.origin} has too few rows for data.{name}_fraction: {len(given['train']):,} "
                f"in {len(set(rows.labels)):,} classes, and each class keeps one for training."
            )
        splits[name], splits["train"] = rows[held], rows[~held]
    return splits
