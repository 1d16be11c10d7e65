"""Dates and times as people write them, as seconds since 1970, in UTC if they name a zone."""

import re
from contextlib import suppress
from datetime import datetime

import numpy as np
import polars as pl

CLOCK = (
    r"(?:t|:|,? (?:at )?)(?P<h>[0-9]{1,2}):(?P<m>[0-9]{2})(?::(?P<s>[0-9]{2})(?:[.,][0-9]+)?)?"
    r" ?(?P<half>[ap])?(?:\.?m\.?)? ?[a-z]{0,4}"
    r" ?(?:(?P<zh>[-+][0-9]{1,2}):?(?P<zm>[0-9]{2})?(?: [a-z]{3,4})?)?$"
)
REWRITTEN = {
    r"( [0-9]{2}:[0-9]{2}:[0-9]{2}.*)( [0-9]{4})$": "$2$1",  # the year last, as Unix writes it
    r"^(\d{4}-?\d\d-?\d\d)[ _t]?(\d\d)[-.]?(\d\d)[-.]?(\d\d)(z|\b)": "$1 $2:$3:$4",
    r" (\d\d?)[h時](\d\d)分?": " $1:$2",
    r" (\d\d?) ?([ap]m)$": " $1:00$2",
    r"^(\d\d?:\S+(?: [ap]m)?),? (.*\d.*)$": "$2 $1",
    r"^([0-9]{1,2}:[0-9]{2})": "1970-01-01 $1",  # a time of day alone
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
ABBREVIATED = [datetime(2000, month, 1).strftime("%b") for month in range(1, 13)]


def parse_dates(cells: pl.Series) -> dict[bool, np.ndarray]:
    """Their values if the day comes before the month, and if not. NaN is no date."""
    text = (written := cells.unique()).str.to_lowercase()
    places = cells.cast(pl.Enum(written)).to_physical().to_numpy()
    for pattern, plainer in REWRITTEN.items():
        text = text.str.replace(pattern, plainer)
    clock = text.str.extract_groups(CLOCK).struct.unnest()
    parts = (clock[part].cast(pl.Float64).fill_null(0) for part in ("h", "m", "s", "zh", "zm"))
    hour, minute, second, zone, zone_minute = parts
    hour = (hour % 12 + 12 * (clock["half"] == "p").cast(pl.Int8)).fill_null(hour)
    seconds = (3600 * (hour - zone) + 60 * (minute - zone.sign() * zone_minute) + second).to_numpy()
    counted = text.cast(pl.Float64, strict=False).set(~text.str.contains(COUNTED), None).to_numpy()
    units = [counted / 1000, np.rint((counted - 25_569) * 86_400)]
    counted = np.select([counted > 1e11, counted < 1e5], units, counted)
    days = text.str.replace(CLOCK, "").str.replace(COUNTED, "")
    distinct = days.unique()
    dashed = [_parts(day) for day in distinct]
    found = {}
    for day_first, formats in ORDERED.items():
        starts = pl.Series([_start(each, (*PLAIN, *formats)) for each in dashed], dtype=pl.Float64)
        values = days.replace_strict(distinct, starts, return_dtype=pl.Float64).to_numpy() + seconds
        found[day_first] = np.where(np.isnan(counted), values, counted)[places]
    return found


def year_may_lead(cells: pl.Series) -> bool:
    """Whether, in dates such as 23/02/08, the last number varies as days do and the first less."""
    ends = cells[:5000].str.extract_groups(r"^(\d\d)\D[01]\d\D([0-3]\d)\b").struct.unnest()
    first, last = (each.drop_nulls() for each in ends)
    are_all = len(first) == (cells[:5000] != "").sum()
    return are_all and last.n_unique() > max(9, first.n_unique())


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


def _start(parts: str, formats: tuple[str, ...]) -> float | None:
    for form in formats if parts else ():
        with suppress(ValueError):
            if 1600 < (day := datetime.strptime(parts, form)).year < 2400:
                return (day - datetime(1970, 1, 1)).total_seconds()
    return None
