"""Numbers, booleans, categories and dates."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from geolip_data.core.errors import DataError, listing
from geolip_data.core.names import bare, fold, spellings
from geolip_data.inputs.base import Cells, Input, Parts

CATEGORIES = 250  # of a column. Rarer ones count as a gap.
BINS = 24
DAY = 86_400
# A part of a date is a feature if training spans so many days that it has come round again.
PARTS = {"weekday": 0, "hour": 0, "day": 62, "month": 366}

# A column's `name`, any `part` of it, and either `categories` or `mean`, `std` and `edges`.
Feature = dict[str, Any]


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
                features += [{"name": name} | each for each in _date_features(cells)]
        return []

    def encode(self, cells: Cells) -> Parts:
        numbers, categories = [], []
        for feature in self.info["features"]:
            values = _part(cells[feature["name"]], feature.get("part"))
            if "mean" in feature:
                numbers.append(values)
            else:
                categories.append(_codes(values, feature["categories"]))
        shape = -1, len(cells[self.columns[0]])
        with np.errstate(over="ignore"):
            values = np.array(numbers, np.float32).reshape(shape).T.copy()
        codes = np.array(categories, np.int64).reshape(shape).T.copy()
        return {"numbers": torch.from_numpy(values), "categories": torch.from_numpy(codes)}

    def unfamiliar(self, cells: Cells) -> np.ndarray:
        """How many of each row's categories are new. A column of nothing else is refused."""
        count = super().unfamiliar(cells)
        for feature in self.info["features"]:
            if not feature.get("categories") or "part" in feature:
                continue
            values = cells[name := feature["name"]]
            is_new = (values != "") & (_codes(values, feature["categories"]) == 0)
            usual = 1 - feature.get("rare", 0)  # where many were rare in training, so are new ones
            new, is_all = sorted(set(values[is_new])), is_new.sum() == (values != "").sum()
            if usual > 0.8 and is_all and (len(new) > 1 or is_new.sum() >= 10):
                raise DataError(
                    f"The column {name!r} has only categories that training lacked, such as "
                    f"{listing(new, 3)}. Training had {listing(feature['categories'], 5)}."
                )
            count += usual * is_new
        return count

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
    alike = {bare(name).rstrip("."): code for name, code in reversed(exact.items())}
    codes = {cell: alike.get(bare(cell).rstrip("."), 0) for cell in set(cells) - {""}} | exact
    return np.fromiter((codes.get(cell, 0) for cell in cells), np.int64, len(cells))


def _date_features(cells: np.ndarray) -> Iterator[Feature]:
    yield {"part": "time"} | _bins(_part(cells, "time"))
    days = np.ptp(cells[np.isfinite(cells)]) / DAY if np.isfinite(cells).any() else 0
    for part in (part for part, least in PARTS.items() if days >= least):
        values = _part(cells, part)
        if part == "day":
            yield {"part": part} | _bins(values)
        elif len(names := set(values)) > 1:
            yield {"part": part, "categories": sorted(names - {""})}


def _part(cells: np.ndarray, part: str | None) -> np.ndarray:
    """Of dates in seconds: days since 2020, the day of the month, or a category."""
    if part in (None, "time"):
        return cells if part is None else cells / DAY - 18_262
    known, moments = np.isfinite(cells), np.nan_to_num(cells).astype("datetime64[s]")
    days, months = moments.astype("datetime64[D]"), moments.astype("datetime64[M]")
    if part == "day":
        return np.where(known, (days - months).astype(float), np.nan)
    hours = moments.astype("datetime64[h]")
    since, cycle = {"weekday": (days, 7), "month": (months, 12), "hour": (hours, 24)}[str(part)]
    return np.where(known, (since.astype(int) % cycle).astype(str), "").astype(object)


def _bins(cells: np.ndarray) -> Feature:
    """Infinity lies beyond the last bin, and is no part of the mean."""
    values = cells[abs(cells) < 3e38].astype(np.float32).astype(float)
    values, levels = values if len(values) else np.zeros(1), np.linspace(0, 1, BINS + 1)
    edges = np.unique(np.quantile(values, levels).astype(np.float32))
    if len(edges) < BINS / 2:  # mostly one value, so the bins go to the others
        edges = np.unique(np.quantile(np.unique(values), levels).astype(np.float32))
    unused = edges[-1] + (1 + abs(edges[-1])) * np.arange(1, BINS + 2 - len(edges))
    edges = np.concatenate([edges, unused])
    return {"mean": values.mean(), "std": values.std() or 1.0, "edges": edges.tolist()}
