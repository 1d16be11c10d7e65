"""Numbers, booleans, categories and dates, as the features that training chose for them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from geolip_data.core.errors import DataError, listing
from geolip_data.core.names import bare

DAY = 86_400

# A column's `name`, any `part` of it, and either `categories` or `mean`, `std` and `edges`. These
# three are measured from any `origin`.
Feature = dict[str, Any]


def encode_fields(
    features: Sequence[Feature], cells: Mapping[str, np.ndarray]
) -> dict[str, np.ndarray]:
    """`numbers` (N, n), with NaN for a gap, and `categories` (N, c), with 0."""
    numbers, categories = [], []
    for feature in features:
        values = part_of(cells[feature["name"]], feature.get("part"))
        if "mean" in feature:
            numbers.append(values - feature.get("origin", 0))
        else:
            categories.append(list(map(coder(*feature["categories"]), values)))
    shape = -1, len(values)
    with np.errstate(over="ignore"):
        values = np.array(numbers, np.float32).reshape(shape).T.copy()
    return {"numbers": values, "categories": np.array(categories, np.int64).reshape(shape).T.copy()}


def unfamiliar(info: Mapping[str, Any], cells: Mapping[str, np.ndarray]) -> list[float]:
    """How many of each row's categories are new, which raises its novelty."""
    counts = [0.0] * len(next(iter(cells.values())))
    for feature in named_categories(info):
        code = coder(*feature["categories"])
        usual = 1 - feature.get("rare", 0)  # where many were rare in training, so are new ones
        for row, cell in enumerate(cells[feature["name"]]):
            counts[row] += usual * (cell != "" and not code(cell))
    return counts


def check_familiar(feature: Feature, cells: Iterable[str]) -> None:
    """Refuse a column that has nothing but new categories, unless many were rare in training."""
    new = list(filter(None, cells))
    if feature.get("rare", 0) >= 0.2 or any(map(coder(*feature["categories"]), new)):
        return
    if len(set(new)) > 1 or len(new) >= 10:
        raise DataError(
            f"The column {feature['name']!r} has only categories that training lacked, such as "
            f"{listing(sorted(set(new)), 3)}. Training had {listing(feature['categories'], 5)}."
        )


def named_categories(info: Mapping[str, Any]) -> list[Feature]:
    """The features of the columns of categories that a model reads."""
    features = info["features"] if "fields" in info["inputs"] else ()
    return [each for each in features if each.get("categories") and "part" not in each]


@lru_cache(1024)
def coder(*categories: str) -> Callable[[str], int]:
    """From a cell to the number of its category, from 1, or to 0."""
    exact = {name: code for code, name in enumerate(categories, 1)}
    alike = {bare(name).rstrip("."): code for name, code in reversed(exact.items())}
    other = lru_cache(1024)(lambda cell: alike.get(bare(cell).rstrip("."), 0) if cell else 0)
    return lambda cell: exact.get(cell) or other(cell)


def part_of(cells: np.ndarray, part: str | None) -> np.ndarray:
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
