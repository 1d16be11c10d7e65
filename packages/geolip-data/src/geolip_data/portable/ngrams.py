"""Texts as the hashes of their n-grams, and the TF-IDF of those that training kept."""

from collections.abc import Sequence
from functools import lru_cache
from zlib import crc32

import numpy as np

from geolip_data.core.identity import mix
from geolip_data.portable.words import LONGEST, words

SIZES = range(2, 6)  # of a run of characters


def ngrams(text: str) -> np.ndarray:
    """An odd id is a word or a pair of words, and an even one a run of characters in a word."""
    found = words(text, {}) or [""]
    own = np.array([_hash(word) for word in found], np.uint64)
    grams = np.concatenate([own, mix(own[:-1] << np.uint64(32) | own[1:])])
    return np.concatenate([_ids(grams) + 1, *(_runs(word[: 2 * LONGEST]) for word in found)])


class TfIdf:
    """Each text's words have length 1, and so have its runs of characters. A pair of texts adds
    how alike they are in each, and the words that only one of them has."""

    def __init__(self, known: np.ndarray, rarity: np.ndarray, texts: int) -> None:
        """`known` are the ids to count, in order."""
        order = np.argsort(known % 2 == 0, kind="stable")  # words come first
        self.known, self.places, self.rarity = known, order.argsort(), rarity[order]
        self.words = int((known % 2).sum())
        self.width = texts * len(known) + (texts == 2) * (2 + 2 * self.words)

    def __call__(self, texts: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """From the ids of one row's texts to its features that are not 0, and their values."""
        size, each = len(self.known), list(map(self._text, texts))
        parts = [(places + n * size, values) for n, (places, values) in enumerate(each)]
        if len(each) == 2:
            (a, x), (b, y) = each
            both, in_a, in_b = np.intersect1d(a, b, True, True)
            alike = 2 * np.bincount(both >= self.words, x[in_a] * y[in_b], 2)
            parts.append((2 * size + np.arange(2), alike))
            for n, (own, other) in enumerate([(a, b), (b, a)]):
                alone = np.setdiff1d(own[own < self.words], other, True)
                parts.append((alone + 2 * size + 2 + n * self.words, np.full(len(alone), 0.4)))
        places, values = zip(*parts, strict=True)
        return np.concatenate(places), np.concatenate(values, dtype=np.float32)

    def _text(self, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        found = np.minimum(self.known.searchsorted(ids), len(self.known) - 1)
        places, counts = np.unique(self.places[found[self.known[found] == ids]], return_counts=True)
        values, kind = (1 + np.log(counts)) * self.rarity[places], (places >= self.words) * 1
        return places, values / np.sqrt(np.bincount(kind, values * values, 2))[kind]


@lru_cache(2**16)
def _runs(word: str) -> np.ndarray:
    spaced = f" {word} "
    runs = (spaced[start : start + n] for n in SIZES for start in range(len(spaced) - n + 1))
    return _ids(np.fromiter(map(_hash, runs), np.uint64))


def _hash(text: str) -> int:
    return crc32(text.encode(errors="replace"))


def _ids(hashes: np.ndarray) -> np.ndarray:
    """Even, and from 2 up."""
    return 2 + 2 * (hashes % np.uint64(2**30 - 1)).astype(np.int32)
