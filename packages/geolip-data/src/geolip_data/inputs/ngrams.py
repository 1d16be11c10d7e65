"""Texts, as the hashes of their n-grams."""

from functools import cache
from zlib import crc32

import numpy as np

from geolip_data.core.identity import mix
from geolip_data.core.stored import Ragged
from geolip_data.inputs.base import Cells, Input, Parts
from geolip_data.inputs.tokens import LONGEST, words

SIZES = range(2, 6)  # of a run of characters


class NGrams(Input):
    """`ngrams` (N, L), padded with 0. An odd id is a word or a pair of words, and an even one is a
    run of characters within a word. Nothing is learnt, so there is no vocabulary."""

    def fit(self, train: Cells) -> list[str]:
        return []

    def encode(self, cells: Cells) -> Parts:
        parts: Parts = {}
        runs = cache(_runs)
        for column, key in self.keys("ngrams").items():
            rows = []
            for found in (words(text, {}) or [""] for text in cells[column]):
                own = np.array([_hash(word) for word in found], np.uint64)
                grams = np.concatenate([own, mix(own[:-1] << np.uint64(32) | own[1:])])
                rows.append(np.concatenate([_ids(grams) + 1, *map(runs, found)]))
            parts[key] = Ragged(np.concatenate(rows), np.array(list(map(len, rows))))
        return parts


def _runs(word: str) -> np.ndarray:
    spaced = f" {word[: 2 * LONGEST]} "
    runs = (spaced[start : start + n] for n in SIZES for start in range(len(spaced) - n + 1))
    return _ids(np.fromiter(map(_hash, runs), np.uint64))


def _hash(text: str) -> int:
    return crc32(text.encode(errors="replace"))


def _ids(hashes: np.ndarray) -> np.ndarray:
    """Even, and from 2 up."""
    return 2 + 2 * (hashes % np.uint64(2**30 - 1)).astype(np.int32)
