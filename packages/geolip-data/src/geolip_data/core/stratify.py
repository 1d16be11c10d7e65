"""Stratified choice of rows, the same under every version of every library.

Stored models are evaluated on splits that are cut again from the source, so a change to the
results here would move their training rows into their test sets.
"""

import hashlib

import numpy as np


def hold_out(labels: np.ndarray, count: int, seed: int) -> np.ndarray:
    """A mask of up to `count` rows to set aside. Every class keeps a row behind."""
    order, rank, size = _interleave(labels, seed)
    return _mask(order[rank < size - 1][:count], len(labels))


def subset(labels: np.ndarray, count: int, seed: int) -> np.ndarray:
    """A mask of up to `count` rows. Every class gets one row before any gets two."""
    order, rank, _ = _interleave(labels, seed)
    return _mask(np.concatenate([order[rank == 0], order[rank > 0]])[:count], len(labels))


def _interleave(labels: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Shuffle rows so that every prefix holds the classes in proportion.

    A class's rows are ranked at random, and all rows are sorted by (rank + 1/2) / class size,
    which is Sainte-Laguë apportionment. How the classes are named or numbered has no effect.
    Returns the order, and along it each row's rank and the size of its class.
    """
    stream = hashlib.shake_128(str(seed).encode()).digest(8 * len(labels))
    keys = np.frombuffer(stream, dtype="<u8")
    _, classes, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    rank = np.empty(len(labels), dtype=np.int64)
    starts = np.repeat(sizes.cumsum() - sizes, sizes)
    rank[np.lexsort((keys, classes))] = np.arange(len(labels)) - starts
    size = sizes[classes]
    order = np.lexsort((keys, (rank + 0.5) / size))
    return order, rank[order], size[order]


def _mask(rows: np.ndarray, length: int) -> np.ndarray:
    mask = np.zeros(length, dtype=bool)
    mask[rows] = True
    return mask
