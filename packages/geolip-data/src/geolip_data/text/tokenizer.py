"""A word tokenizer whose whole state is its list of tokens."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

PAD, UNKNOWN = 0, 1
LONGEST = 24  # characters in a token


def words(text: str) -> list[str]:
    """Lower-case words, numbers and marks. Digits become 0, so that numbers are known by shape."""
    plain = re.sub(r"\d", "0", unicodedata.normalize("NFKC", text).casefold())
    return re.findall(r"[^\W\d_]+|0+|\S", plain)


def fit_vocabulary(texts: Iterable[str], size: int) -> list[str]:
    """The words that recur, and the characters from which any other word can be spelled."""
    counts = Counter(word for text in texts for word in words(text))
    tokens = Counter({word: n for word, n in counts.items() if n > 1 and 1 < len(word) <= LONGEST})
    for word, count in counts.items():
        for character in word:
            tokens[character] += count
    ranked = sorted(tokens, key=lambda token: (-tokens[token], token))
    return ["<pad>", "<unknown>", *ranked[: size - 2]]


def encode(texts: Sequence[str], vocabulary: Sequence[str], limit: int) -> tuple[Tensor, int]:
    """Ids (N, L), padded to the longest text and cut at `limit`, and how many texts were cut."""
    ids = {token: index for index, token in enumerate(vocabulary)}
    rows, cut = [], 0
    for text in texts:
        row: list[int] = []
        for word in words(text):
            start = 0
            while start < len(word) and len(row) <= limit:  # the longest known piece each time
                ends = range(min(len(word), start + LONGEST), start, -1)
                end = next((end for end in ends if word[start:end] in ids), start + 1)
                row.append(ids.get(word[start:end], UNKNOWN))
                start = end
        cut += len(row) > limit
        rows.append(torch.tensor(row[:limit] or [UNKNOWN], dtype=torch.int32))
    return torch.nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=PAD), cut
