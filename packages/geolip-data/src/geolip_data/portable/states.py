"""What goes into a frozen encoder, and what is kept of its output, whichever library runs it."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from geolip_data.core.places import patch_grid

TOKENS_PER_PASS, IMAGES_PER_PASS = 4096, 16
WINDOW = 512  # tokens, for a model that could take more
LONGEST = 16 * WINDOW

# From ids of one length, or uint8 images, to each row's float16 states, the first state of its last
# layer, and its embedding.
Encode = Callable[[np.ndarray], Iterable[np.ndarray]]
# A row's float16 states (L, D), and its summary: the first state and then the embedding that the
# model's own library gives, or else the mean state. Each of the two has unit length.
Encoded = tuple[np.ndarray, np.ndarray]


class Windows(NamedTuple):
    """How a text's tokens are cut to fit an encoder."""

    head: list[int]
    """The special tokens before a text."""
    prompt: list[int]
    tail: list[int]
    size: int
    unknown: int
    cuts: bool
    """Whether all past a model's `max_length` is left unread."""

    def parts(self, row: list[Any], max_length: int) -> list[list[Any]]:
        """A prompted text's tokens, in parts that each repeat the prompt and fit in a window."""
        most, skip = min(max_length if self.cuts else LONGEST, self.size), len(self.prompt)
        size = max(1, most - len(self.head) - skip - len(self.tail))
        starts = range(skip, max(len(row), skip + 1), size)[: 1 if self.cuts else None]
        return [row[:skip] + row[start : start + size] for start in starts]

    def of(self, ids: list[int], max_length: int) -> list[list[int]]:
        parts = self.parts(ids, max_length)
        return [self.head + part + self.tail or [self.unknown] for part in parts]

    def words(self, window: Any) -> Any:
        """The part of a window that is the text's own, or all of it if there is none."""
        own = window[len(self.head) + len(self.prompt) : len(window) - len(self.tail)]
        return own if len(own) else window


def text_states(
    rows: list[list[int]], windows: Windows, encode: Encode, max_length: int, words_alone: bool
) -> list[Encoded]:
    """Past `max_length`, neighbouring states are averaged, so that all of the text counts."""
    cut, by_length = [windows.of(ids, max_length) for ids in rows], defaultdict(list)
    done: dict[tuple[int, int], Any] = {}
    for row, each in enumerate(cut):
        for number, ids in enumerate(each):
            by_length[len(ids)].append((row, number))
    for length, places in by_length.items():  # windows of a length go together, unpadded
        for start in range(0, len(places), step := max(1, TOKENS_PER_PASS // length)):
            chunk = places[start : start + step]
            outputs = encode(np.array([cut[row][number] for row, number in chunk]))
            done.update(zip(chunk, zip(*outputs, strict=True), strict=True))
    encoded = []
    for row, each in enumerate(cut):
        own = [done.pop((row, number)) for number in range(len(each))]
        states = np.concatenate([windows.words(s) if words_alone else s for s, _, _ in own])
        if len(states) > max_length:
            spans = bins(len(states), max_length, words_alone)
            means = [states[start:end].mean(0, np.float32) for start, end in spans]
            states = np.array(means, np.float16)
        embedding = sum(len(window) * vector for window, _, vector in own)
        encoded.append((states, _summary(own[0][1], embedding)))
    return encoded


def bins(count: int, max_length: int, words_alone: bool) -> Iterator[tuple[int, int]]:
    """Which of `count` states each position averages. A first special token keeps its own."""
    kept = 0 if words_alone else 1
    rest, size = count - kept, min(max_length, count) - kept
    yield from [(0, 1)] * kept
    yield from ((kept + n * rest // size, kept - (-(n + 1) * rest // size)) for n in range(size))


def image_states(images: np.ndarray, encode: Encode, patches_alone: bool) -> list[Encoded]:
    """For uint8 (N, C, H, W)."""
    starts = range(0, len(images), IMAGES_PER_PASS)
    outputs = (encode(images[start : start + IMAGES_PER_PASS]) for start in starts)
    rows = [row for each in outputs for row in zip(*each, strict=True)]
    patches = math.prod(patch_grid(len(rows[0][0]), *images.shape[2:])) if patches_alone else 0
    return [(states[-patches:], _summary(first, embedding)) for states, first, embedding in rows]


def _summary(*vectors: Any) -> np.ndarray:
    wide = (each.astype(np.float32, copy=False) for each in vectors)
    return np.concatenate([each / max(math.sqrt(each @ each), 1e-12) for each in wide])
