"""Numbers, booleans, categories and dates."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from geolip_data.core.errors import DataError, listing
from geolip_data.core.names import fold, spellings
from geolip_data.inputs.base import Cells, Input, Parts

CATEGORIES = 250  # of a column. Rarer ones count as a gap.
BINS = 24
DAY = 86_400
# A part of a date is a feature if training spans so many days that it has come round again.
PARTS = {"weekday": 0, "hour": 0, "day": 62, "month": 366}

Feature = dict[
    str, Any
]  # a column's `name`, any `part`, and `categories` or `mean`, `std`, `edges`


class Fields(Input):
    """`numbers` (N, n), with NaN for a gap, and `categories` (N, c), with 0. `info` gets the
    `features`. A date gives its place in time, and its parts."""

    def fit(self, train: Cells) -> list[str]:
        self.info["features"] = features = []
        for column in (column for column in self.info["columns"] if column["name"] in self.columns):
            name, cells = column["name"], train[column["name"]]
            if column["kind"] == "category":
                features.append({"name": name} | self._categories(cells))
            elif column["kind"] != "date":
                features.append({"name": name} | _bins(cells))
            else:
                days = np.ptp(cells[np.isfinite(cells)]) / DAY if np.isfinite(cells).any() else 0
                features.append({"name": name, "part": "time"} | _bins(_part(cells, "time")))
                for part, values in (
                    (p, _part(cells, p)) for p, least in PARTS.items() if days >= least
                ):
                    if len(set(values)) > 1:
                        about = (
                            _bins(values)
                            if part == "day"
                            else {"categories": sorted(set(values) - {""})}
                        )
                        features.append({"name": name, "part": part} | about)
        return []

    def encode(self, cells: Cells) -> Parts:
        numbers, categories = [], []
        for feature in self.info["features"]:
            values = _part(cells[feature["name"]], feature.get("part"))
            if "mean" in feature:
                numbers.append(values)
            else:
                categories.append(_codes(values, feature["categories"]))
        count = len(cells[self.columns[0]])
        with np.errstate(over="ignore"):
            arrays = {
                "numbers": np.array(numbers, np.float32),
                "categories": np.array(categories, np.int64),
            }
        return {
            name: torch.tensor(each.reshape(-1, count).T.copy()) for name, each in arrays.items()
        }

    def unfamiliar(self, cells: Cells) -> np.ndarray:
        """How many of each row's categories are new. A column of nothing else is refused."""
        count = np.zeros(len(cells[self.columns[0]]))
        for feature, given, is_new in self._novel(cells):
            usual = 1 - feature.get("rare", 0)  # where many were rare in training, so are new ones
            if (
                usual > 0.8
                and is_new[given].all()
                and (len(set(values := cells[feature["name"]][given])) > 1 or len(values) >= 10)
            ):
                raise DataError(
                    f"The column {feature['name']!r} has only categories that training lacked, such "
                    f"as {listing(sorted(set(values)), 3)}. Training had {listing(feature['categories'], 5)}."
                )
            count += usual * is_new
        return count

    def _novel(self, cells: Cells) -> Iterator[tuple[Feature, np.ndarray, np.ndarray]]:
        for feature in self.info["features"]:
            if feature.get("categories") and "part" not in feature:
                given = (values := cells[feature["name"]]) != ""
                yield feature, given, given & (_codes(values, feature["categories"]) == 0)

    def _categories(self, cells: np.ndarray) -> Feature:
        written, counts = Counter(cells.tolist()), Counter[str]()
        usual = spellings(written, None)[0]
        for name, count in written.items():
            counts[fold(name) if self.info.get("folds_case") else usual[name]] += count
        common = [name for name, count in counts.most_common(CATEGORIES) if name and count > 1]
        rare = 1 - sum(counts[name] for name in [*common, ""]) / len(cells)
        return {"categories": sorted(common), "rare": round(rare, 3)}


def _codes(cells: np.ndarray, categories: list[str]) -> np.ndarray:
    exact = {name: code for code, name in enumerate(categories, 1)}
    alike = {fold(name).rstrip("."): code for name, code in reversed(exact.items())}
    codes = {
        cell: exact.get(cell) or exact.get(fold(cell)) or alike.get(fold(cell).rstrip("."), 0)
        for cell in set(cells) - {""}
    }
    return np.fromiter((codes.get(cell, 0) for cell in cells), np.int64, len(cells))


def _part(cells: np.ndarray, part: str | None) -> np.ndarray:
    """Of dates in seconds: days since 2020, the day of the month, or a category."""
    if part in (None, "time"):
        return cells if part is None else cells / DAY - 18_262
    known, moments = np.isfinite(cells), np.nan_to_num(cells).astype("datetime64[s]")
    days, months = moments.astype("datetime64[D]"), moments.astype("datetime64[M]")
    if part == "day":
        return np.where(known, (days - months).astype(float), np.nan)
    counted = {
        "weekday": (days, 7),
        "month": (months, 12),
        "hour": (moments.astype("datetime64[h]"), 24),
    }
    since, cycle = counted[str(part)]
    return np.where(known, (since.astype(int) % cycle).astype(str), "").astype(object)


def _bins(cells: np.ndarray) -> Feature:
    """Infinity lies beyond the last bin, and is no part of the mean."""
    values = cells[abs(cells) < 3e38].astype(np.float32).astype(float)
    values, levels = values if len(values) else np.zeros(1), np.linspace(0, 1, BINS + 1)
    edges = np.unique(np.quantile(values, levels).astype(np.float32))
    if len(edges) < BINS / 2:  # mostly one value, so the bins go to the others
        edges = np.unique(np.quantile(np.unique(values), levels).astype(np.float32))
    unused = edges[-1] + (1 + abs(edges[-1])) * np.arange(1, BINS + 2 - len(edges))
    return {
        "mean": values.mean(),
        "std": values.std() or 1.0,
        "edges": [*edges.tolist(), *unused.tolist()],
    }
