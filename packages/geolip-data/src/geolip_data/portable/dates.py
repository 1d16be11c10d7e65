"""Dates and times as people write them, as seconds since 1970, in UTC if they name a zone."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from functools import lru_cache

from geolip_data.core.errors import DataError

CLOCK = re.compile(
    r"(?:t|:|,? (?:at )?)(?P<h>[0-9]{1,2}):(?P<m>[0-9]{2})(?::(?P<s>[0-9]{2})(?:[.,][0-9]+)?)?"
    r" ?(?P<half>[ap])?(?:\.?m\.?)? ?[a-z]{0,4}"
    r" ?(?:(?P<zh>[-+][0-9]{1,2}):?(?P<zm>[0-9]{2})?(?: [a-z]{3,4})?)?$"
)
REWRITTEN = {
    r"( [0-9]{2}:[0-9]{2}:[0-9]{2}.*)( [0-9]{4})$": r"\2\1",  # the year last, as Unix writes it
    r"^(\d{4}-?\d\d-?\d\d)[ _t]?(\d\d)[-.]?(\d\d)[-.]?(\d\d)(z|\b)": r"\1 \2:\3:\4",
    r" (\d\d?)[h時](\d\d)分?": r" \1:\2",
    r" (\d\d?) ?([ap]m)$": r" \1:00\2",
    r"^(\d\d?:\S+(?: [ap]m)?),? (.*\d.*)$": r"\2 \1",
    r"^([0-9]{1,2}:[0-9]{2})": r"1970-01-01 \1",  # a time of day alone
}
# Unix's seconds or milliseconds since 1970, and a spreadsheet's days since 1900.
COUNTED = r"^(1[0-9]{9}([0-9]{3})?|[2-5][0-9]{4}(\.[0-9]+)?)$"
# The starts of the months' names in English, German, French, Spanish, Italian, Portuguese, Dutch.
MONTHS = (
    *("jan|ene|gen", "f[eé][bv]", "m[aä]r|mrz|maa|mrt", "a[pbv]r", "ma[yig]|mei", "jun|juin|giu"),
    *("jul|juil|lug", "aug|ago|ao[uû]", "se[pt]", "o[ckut]t", "nov", "d[eéi][cz]"),
)
PLAIN = ("%Y-%m-%d", "%Y-%m", "%d-%b-%Y", "%b-%d-%Y", "%Y-%b-%d", "%b-%Y", "%d-%b-%y", "%b-%d-%y")
ORDERED = {True: ("%d-%m-%Y", "%d-%m-%y", "%m-%Y"), False: ("%m-%d-%Y", "%m-%d-%y", "%m-%Y")}
ISO = re.compile(r"\d{4}-\d\d-\d\d([ t]\d\d:\d\d:\d\d)?")  # which needs no rewriting
LONGEST = 100  # characters
ABBREVIATED = [datetime(2000, month, 1).strftime("%b") for month in range(1, 13)]


def read_date(cell: str) -> tuple[float, float]:
    """Its value if the day comes before the month, and if not. NaN is no date."""
    text, seconds = cell.lower()[:LONGEST], 0.0
    if re.match(COUNTED, text):
        count = float(text)
        seconds = count / 1000 if count > 1e11 else count
        return (seconds := round((count - 25_569) * 86_400) if count < 1e5 else seconds), seconds
    for pattern, plainer in () if ISO.fullmatch(text) else REWRITTEN.items():
        text = re.sub(pattern, plainer, text, count=1)
    if clock := CLOCK.search(text):
        parts = clock.group("h", "m", "s", "zh", "zm")
        hour, minute, second, zone, zone_minute = (int(part or 0) for part in parts)
        hour = hour % 12 + 12 * (clock["half"] == "p") if clock["half"] else hour
        minute -= zone_minute * ((zone > 0) - (zone < 0))
        text, seconds = text[: clock.start()], 3600 * (hour - zone) + 60 * minute + second
    day_first, month_first = _starts(text)
    return day_first + seconds, month_first + seconds


def order_of(where: object, cells: Sequence[str], lead: int, given: bool | None) -> bool | None:
    """Whether the day comes first, if anything tells. `cells` are a column's first, and `lead` is
    how many more of all its cells are dates if it does."""
    if given is None and _year_may_lead(cells):
        raise DataError(
            f"{where}: in {next(filter(None, cells))}, the year could come first. Write it with "
            "four digits, or set data.day_first=true."
        )
    if lead or given is not None:
        return lead > 0 if lead else given
    return any(re.match(r"\d\d?\.", cell) for cell in cells) or None  # none puts a month first so


def unclear_order(cell: str) -> str:
    return f"in {cell}, the day or the month could come first. Set data.day_first to true or false."


def _year_may_lead(cells: Sequence[str]) -> bool:
    """Whether, in dates such as 23/02/08, the last number varies as days do and the first less."""
    ends = [re.match(r"(\d\d)\D[01]\d\D([0-3]\d)\b", cell) for cell in cells if cell]
    first, last = ({each[part] for each in ends if each} for part in (1, 2))
    return all(ends) and len(last) > max(9, len(first))


@lru_cache(2**16)
def _starts(day: str) -> tuple[float, float]:
    parts = _parts(day)
    return _start(parts, (*PLAIN, *ORDERED[True])), _start(parts, (*PLAIN, *ORDERED[False]))


def _parts(day: str) -> str:
    """Its year, month and day in their own order, with a dash between them."""
    if len(day) > 40 or re.fullmatch(r"\d+[.,]\d+", day):
        return ""
    day = re.sub(r"^((?:19|20)\d\d)(\d\d)(\d\d)$", r"\1-\2-\3", day)
    day = re.sub(r"(?<=\d)(st|nd|rd|th|er)\b|\b(of|de)\b", "", day)
    words = re.findall(r"\d+|[^\W\d_年月日년월일]+", day)
    words = words[1:] if len(words) == 4 and words[0].isalpha() else words  # without its weekday
    months = list(zip(ABBREVIATED, MONTHS, strict=True))
    return "-".join(next((m for m, start in months if re.match(start, w)), w) for w in words)


def _start(parts: str, formats: tuple[str, ...]) -> float:
    for form in (each for each in formats if each.count("-") == parts.count("-")):
        with suppress(ValueError):
            if 1600 < (day := datetime.strptime(parts, form)).year < 2400:
                return (day - datetime(1970, 1, 1)).total_seconds()
    return math.nan
