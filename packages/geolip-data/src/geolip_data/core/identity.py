"""The hashes by which rows are known. Runs store them, so they must never change."""

from collections.abc import Iterable, Mapping
from hashlib import sha256

import numpy as np

from geolip_data.core.names import bare, fold


def hash_bytes(contents: Iterable[bytes]) -> np.ndarray:
    return np.frombuffer(b"".join([sha256(each).digest()[:8] for each in contents]), "<u8")


def hash_texts(texts: Iterable[str]) -> np.ndarray:
    """Letter case, width and spacing make no difference."""
    return hash_bytes(fold(text).encode(errors="replace") for text in texts)


def hash_names(names: np.ndarray) -> np.ndarray:
    """Of categories and groups, as pandas and spreadsheets would save them again."""
    each = set(names)
    known = dict(zip(each, hash_texts(map(bare, each)).tolist(), strict=True))
    return np.fromiter(map(known.__getitem__, names), np.uint64, len(names))


def hash_numbers(values: np.ndarray, precision: type = np.float32) -> np.ndarray:
    """Numbers are the same if they are equal at this precision. So are all gaps."""
    with np.errstate(over="ignore"):
        rounded = values.astype(precision).astype(np.float64) + 0.0  # which has no negative zero
    return mix(np.where(np.isnan(rounded), np.nan, rounded).view(np.uint64))


def combine(columns: Mapping[str, np.ndarray]) -> np.ndarray:
    """One hash for each row. The columns' order makes no difference, nor does a lone one's name."""
    if len(columns) == 1:
        return next(iter(columns.values()))
    salted = zip(columns.values(), hash_texts(columns), strict=True)
    return mix(sum((mix(each ^ salt) for each, salt in salted), np.zeros(1, np.uint64)))


def numbered(ids: np.ndarray) -> np.ndarray:
    """Hashes that tell the first, second and later occurrences of each id apart."""
    order = np.argsort(ids, kind="stable")
    turns = np.empty(len(ids), np.uint64)
    turns[order] = np.arange(len(ids)) - ids[order].searchsorted(ids[order])
    return mix(mix(ids) + turns)


def distinct(hashes: np.ndarray) -> np.ndarray:
    """In order. For hashes, sorting is many times quicker than the table that `np.unique` fills."""
    ordered = np.sort(hashes)
    return np.delete(ordered, np.flatnonzero(ordered[1:] == ordered[:-1]))


def among(hashes: np.ndarray, known: np.ndarray) -> np.ndarray:
    """As `np.isin`, and quicker for the same reason."""
    if not len(known := np.sort(known)):
        return np.zeros(len(hashes), bool)
    return known.take(known.searchsorted(hashes), mode="clip") == hashes


def mix(x: np.ndarray) -> np.ndarray:
    """SplitMix64's scrambling of 64 bits."""
    x = x + np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))
