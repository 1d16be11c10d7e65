"""A word tokenizer whose whole state is its version and its list of tokens."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

PAD, UNKNOWN = 0, 1
LONGEST = 24  # characters in a token


def words(text: str, version: int = 2) -> list[str]:
    """Lower-case words, numbers and marks. Digits become 0, so that numbers are known by shape."""
    plain = re.sub(r"\d", "0", unicodedata.normalize("NFKC", text).casefold())
    return _splitter(version)(plain)


@cache
def _splitter(version: int) -> Callable[[str], list[str]]:
    """Version 1 ends a word at a combining mark, such as an Indic vowel sign."""
    if version == 1:
        return re.compile(r"[^\W\d_]+|0+|\S").findall
    import regex

    letter = r"\p{L}\p{Nl}\p{No}"
    return regex.compile(rf"[{letter}][{letter}\p{{M}}\u200c\u200d]*|0+|\S").findall


def fit_vocabulary(texts: Iterable[str], size: int, version: int = 2) -> list[str]:
    """The words that recur, and the characters from which any other word can be spelled."""
    counts = Counter(word for text in texts for word in words(text, version))
    tokens = Counter({word: n for word, n in counts.items() if n > 1 and 1 < len(word) <= LONGEST})
    for word, count in counts.items():
        for character in word:
            tokens[character] += count
    ranked = sorted(tokens, key=lambda token: (-tokens[token], token))
    return ["<pad>", "<unknown>", *ranked[: size - 2]]


def encode(texts: Sequence[str], info: Mapping[str, Any]) -> tuple[Tensor, int]:
    """Ids (N, L), padded to the longest text and cut at `max_length`, and how many were cut."""
    ids, limit = {token: n for n, token in enumerate(info["vocabulary"])}, info["max_length"]
    rows, cut = [], 0
    for text in texts:
        row: list[int] = []
        for word in words(text, info.get("tokenizer", 1)):
            start = 0
            while start < len(word) and len(row) <= limit:  # the longest known piece each time
                end = min(len(word), start + LONGEST)
                while end > start + 1 and word[start:end] not in ids:
                    end -= 1
                row.append(ids.get(word[start:end], UNKNOWN))
                start = end
        cut += len(row) > limit
        rows.append(row[:limit] or [UNKNOWN])
    tokens = np.full((len(rows), max(map(len, rows))), PAD, dtype=np.int32)
    for target, row in zip(tokens, rows, strict=True):
        target[: len(row)] = row
    return torch.from_numpy(tokens), cut
