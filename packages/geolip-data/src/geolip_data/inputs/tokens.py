"""Texts, as the tokens of a vocabulary that is fitted to them."""

from collections import Counter
from collections.abc import Callable
from functools import cached_property
from itertools import chain

import numpy as np
import torch

from geolip_data.core.stored import Ragged
from geolip_data.inputs.base import Cells, Input, Parts
from geolip_data.portable.words import LONGEST, speller, words


class Tokens(Input):
    """`tokens` (N, L), padded with 0. No text is cut. `info` gets the `vocabulary`, which all
    columns share, and how many training texts have each token."""

    @cached_property
    def spell(self) -> Callable[[str], list[int]]:
        return speller(self.info)

    def fit(self, train: Cells) -> list[str]:
        texts = list(chain.from_iterable(train[column] for column in self.columns))
        counts, having_word = Counter[str](), Counter[str]()
        for first, *others in zip(*(train[column] for column in self.columns), strict=True):
            found = words(first, self.info)  # a word that a row's texts share has not yet recurred
            counts.update(found)
            if others:
                rest = {w for text in others for w in words(text, self.info)} - set(found)
                counts.update(rest)
                found += rest
            having_word.update(found if "pattern" in self.info else set(found))
        common = (
            word for word, rows in having_word.items() if rows > 1
        )  # so none is one row's own
        tokens = Counter({word: counts[word] for word in common if 1 < len(word) <= LONGEST})
        for word, count in counts.items():  # any other word is spelled from characters
            for character in word:
                tokens[character] += count
        ranked = sorted(tokens, key=lambda token: (-tokens[token], token))
        self.info["vocabulary"] = ["<pad>", "<unknown>", *ranked[: self.reading.vocab_size - 2]]
        self.info["max_length"] = self.reading.max_length
        rows = list(map(self.spell, texts))
        present = np.fromiter(chain.from_iterable(map(set, rows)), np.int64)
        having = np.bincount(present, minlength=len(self.info["vocabulary"]))
        self.info["texts_with"] = [len(rows), *having[1:].tolist()]
        self.info["longest"] = max(map(len, rows))
        self.info["mean_length"] = round(sum(map(len, rows)) / len(train[self.columns[0]]), 1)
        return []

    def encode(self, cells: Cells) -> Parts:
        parts: Parts = {}
        for column, key in self.keys("tokens").items():
            rows = list(map(self.spell, cells[column]))
            lengths = np.fromiter(map(len, rows), np.int64, len(rows))
            parts[key] = ragged = Ragged(np.fromiter(chain.from_iterable(rows), np.int32), lengths)
            if lengths.max() <= self.info["max_length"]:  # batches of one shape suit a GPU
                parts[key] = ragged.select(key, torch.arange(len(rows)))[key]
        return parts
