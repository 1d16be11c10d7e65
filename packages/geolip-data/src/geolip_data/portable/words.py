"""Texts as words, and as the tokens of a vocabulary."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache, lru_cache
from itertools import accumulate
from typing import Any

from geolip_data.core.places import Span, covering

PAD, UNKNOWN = 0, 1
LONGEST = 24  # characters in a token
LETTER = r"\p{L}\p{Nl}\p{No}"
# The scripts that put no space between words. A run of one gives its characters, and their pairs.
UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}ー\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
SPACED = rf"[{LETTER}--[{UNSPACED}]][{LETTER}\p{{M}}\u200c\u200d--[{UNSPACED}]]*"
WORD = rf"(?V1)[{UNSPACED}]+|{SPACED}|\d+|\S"
WHOLE = rf"(?V1)(?:{SPACED}|\d)++(?:['’]{SPACED})*"  # a word as a reader sees it, such as `won't`


def words(text: str, info: Mapping[str, Any]) -> list[str]:
    """Words, numbers and marks, in lower case. `info` may give a `pattern` for a word, and a
    character that stands for all `digits`."""
    plain = _plain(text, info)
    if plain.isascii() or "pattern" in info:  # the quick way to the same words
        return _compiled(info.get("pattern", WORD)).findall(plain)
    return [plain[start:end] for start, end in _word_spans(plain, info)]


def _word_spans(plain: str, info: Mapping[str, Any]) -> Iterator[Span]:
    unspaced, characters = _compiled(f"[{UNSPACED}]"), _compiled(r"\X")
    for word in _compiled(info.get("pattern", WORD)).finditer(plain):
        if "pattern" in info or not unspaced.match(word[0]):
            yield word.span()
            continue
        edges = list(accumulate(map(len, characters.findall(word[0])), initial=word.start()))
        for number, start in enumerate(edges[:-1]):
            yield from ((start, end) for end in edges[number + 1 : number + 3])


def speller(info: Mapping[str, Any]) -> Callable[[str], list[int]]:
    """From a text to its ids. With `cuts` in `info`, there are at most `max_length` of them."""
    pieces, end = _pieces(info), info["max_length"] if info.get("cuts") else None
    return lambda text: [n for word in words(text, info) for n in pieces(word)][:end] or [UNKNOWN]


def locator(info: Mapping[str, Any]) -> Callable[[str], list[Span]]:
    """From a text to the span of the word behind each of its ids."""
    pieces, end = _pieces(info), info["max_length"] if info.get("cuts") else None

    def spans(text: str) -> Iterator[Span]:
        sources: list[Span] = []  # of each plain character. One of the text's may give several.
        for character in _compiled(r"\X").finditer(text):
            sources += [character.span()] * len(_plain(character[0], info))
        plain = _plain(text, info)
        for start, stop in _word_spans(plain, info):
            yield from [covering(sources[start:stop])] * len(pieces(plain[start:stop]))

    return lambda text: list(spans(text))[:end] or [(0, 0)]


def whole_words(text: str, spans: Iterable[Span]) -> list[Span]:
    """Each span without the space around it, and widened to the ends of its words."""
    starts, ends = list(range(len(text) + 1)), list(range(len(text) + 1))
    for word in _compiled(WHOLE).finditer(text):
        for inside in range(word.start() + 1, word.end()):
            starts[inside], ends[inside] = word.span()
    widened = []
    for start, end in spans:
        first, last = end - len(text[start:end].lstrip()), start + len(text[start:end].rstrip())
        widened.append((starts[first], ends[last]) if last > first else (0, 0))
    return widened


def _plain(text: str, info: Mapping[str, Any]) -> str:
    plain = unicodedata.normalize("NFKC", text).casefold()
    return re.sub(r"\d", info["digits"], plain) if "digits" in info else plain


def _pieces(info: Mapping[str, Any]) -> Callable[[str], list[int]]:
    ids = {token: number for number, token in enumerate(info["vocabulary"])}

    @lru_cache(2**16)
    def pieces(word: str) -> list[int]:
        found, start = [], 0
        while start < len(word):  # the longest known piece each time
            stop = min(len(word), start + LONGEST)
            while stop > start + 1 and word[start:stop] not in ids:
                stop -= 1
            found.append(ids.get(word[start:stop], UNKNOWN))
            start = stop
        return found

    return pieces


@cache
def _compiled(pattern: str) -> Any:
    import regex

    return regex.compile(pattern)
