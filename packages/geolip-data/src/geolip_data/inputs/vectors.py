"""Sequences of feature vectors."""

import numpy as np
import torch

from geolip_data.core.vectors import encode_vectors
from geolip_data.inputs.base import Cells, Input, Parts, slots


class Vectors(Input):
    """`features` (N, L, D) as they are, zero past each row's `length`. `info` gets the `mean` and
    `std` of the training rows' positions."""

    def fit(self, train: Cells) -> list[str]:
        notes = []
        for column in self.columns:
            rows, slot = train[column], slots(self.info)[column]
            count, parts = sum(map(len, rows)), -(-sum(row.size for row in rows) // 2**20)
            chunks = np.array_split(rows, min(parts, len(rows)))
            mean = np.sum([_joined(chunk).sum(0) for chunk in chunks], 0) / count
            squares = sum(((_joined(chunk) - mean) ** 2).sum(0) for chunk in chunks)
            std = np.sqrt(squares / count).astype(np.float32)
            self.info[f"mean{slot}"] = mean.tolist()
            self.info[f"std{slot}"] = np.where(std > 0, std, 1).tolist()
            notes.append(f"Up to {max(map(len, rows)):,} positions of {len(std):,} features.")
        return notes

    def encode(self, cells: Cells) -> Parts:
        parts: Parts = {}
        for column, slot in self.keys("").items():
            arrays = encode_vectors(cells[column], len(self.info[f"mean{slot}"]), self.first)
            parts |= {key + slot: torch.from_numpy(array) for key, array in arrays.items()}
        return parts


def _joined(rows: np.ndarray) -> np.ndarray:
    return np.concatenate(list(rows), dtype=np.float32).astype(np.float64)
