"""Texts, as the hashes of their n-grams."""

import numpy as np

from geolip_data.core.stored import Ragged
from geolip_data.inputs.base import Cells, Input, Parts
from geolip_data.portable.ngrams import ngrams


class NGrams(Input):
    """`ngrams` (N, L), padded with 0. Nothing is learnt, so there is no vocabulary."""

    def fit(self, train: Cells) -> list[str]:
        return []

    def encode(self, cells: Cells) -> Parts:
        parts: Parts = {}
        for column, key in self.keys("ngrams").items():
            rows = list(map(ngrams, cells[column]))
            parts[key] = Ragged(np.concatenate(rows), np.array(list(map(len, rows))))
        return parts
