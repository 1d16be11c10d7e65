"""What each column of a table holds, and why one is left out."""

import re
from pathlib import Path

import numpy as np
import polars as pl

from geolip_data.core.layout import IMAGE_SUFFIXES
from geolip_data.portable.cells import BOOLEANS
from geolip_data.portable.dates import COUNTED, read_date
from geolip_data.portable.numbers import NO_NUMBER
from geolip_data.tables.numbers import Numbers, is_number, parse_numbers
from geolip_data.tables.table import Table

TEXT_NAMES = ("text", "sentence", "message", "sms", "review", "content", "body", "tweet", "comment")
ID_NAME = re.compile(r"(?i:|index|unnamed: 0|(.*[ _.-])?(id|uuid|guid)|id[ _.-].*)|.*[a-z]I[dD]")
DATE_NAME = re.compile(r"Date|(?i:(?<![a-z])date|^(day|created|joined|opened|closed)$|_(at|on)$)")
EMPTY, IDENTIFIER, ABSENT = NEVER_INPUTS = (
    "is empty",
    "looks like an identifier",
    "names pictures that are not there",
)
SAMPLE = 200  # different cells that are tried before a whole column is parsed
STRAY = 0.1  # of a column's cells may be mistakes, which reading it then names


def kind_of(table: Table, index: int) -> str | None:
    """None if it holds nothing."""
    if index in table.held:
        return table.held[index][0]
    name, cells = table.names[index], table.cells(index)
    distinct = table.distinct(index)
    distinct = distinct.filter(~distinct.str.slice(0, 8).str.to_lowercase().is_in(NO_NUMBER))
    if not len(distinct):
        return None
    hashes = distinct.hash()  # so that the sample does not depend on their order
    some = distinct.filter(hashes <= hashes.bottom_k(SAMPLE).max())
    lower = some.str.to_lowercase()
    if lower.is_in([*BOOLEANS, "0", "1", "0.0", "1.0"]).all():
        return "boolean"
    if some.str.contains(r"^\[[\[\s]*[-+.0-9][-+.,0-9e\s\[\]]*\]$").all():
        return "vector"
    if np.mean([cell.endswith(IMAGE_SUFFIXES) and "://" not in cell for cell in lower]) > 0.5:
        return "image"
    is_named = DATE_NAME.search(name) or ("time" in name.lower() and len(some[0]) >= 10)
    is_count = some.str.contains(COUNTED).any() and not is_named
    dated = np.isfinite(list(map(read_date, some))).mean(0).max()
    has_strays = dated > 1 - STRAY and not some.str.contains(r"^\d+$").any()
    if (dated == 1 or has_strays) and not is_count:
        return "date"
    if name.lower() not in TEXT_NAMES or all(map(is_number, some)):
        tried = parse_numbers(some)
        if tried.wrong.mean() < 0.5 and _is_numeric(table, index, len(distinct)):
            return "category" if ID_NAME.fullmatch(name) else "number"
    return "text" if name.lower() in TEXT_NAMES or _is_prose(cells, distinct, some) else "category"


def why_unused(table: Table, index: int, kind: str | None, others: list[int]) -> str | None:
    """`others` are the other columns that could be inputs."""
    if kind is None:
        return EMPTY
    if index in table.held or kind in ("vector", "date", "boolean"):
        return None
    cells, name = table.cells(index), table.names[index]
    if kind == "image":
        return None if folder_of(table, index) else ABSENT
    count = len(table.distinct(index))
    if count <= 10 or name.lower() in TEXT_NAMES:
        return None
    if kind == "number" and not _may_count(table.parsed(index)):
        return None
    rows = int((cells != "").sum())
    if rows / 50 < count < 0.98 * rows and _numbers_copies(table, index, others[:50]):
        rows = count
    if kind == "number" and count > rows / 5 and _is_serial(table.parsed(index), count / rows):
        return IDENTIFIER
    if count < 0.9 * rows or kind == "number":
        return None
    is_short = cells.head(1000).str.count_matches(" ").to_numpy().mean() <= 2  # as `Sample 12` is
    is_numbered = kind == "category" or wordings(cells) < (3 if is_short else 2)
    return IDENTIFIER if is_numbered or ID_NAME.fullmatch(name) else None


def wordings(cells: pl.Series) -> int:
    """How many of the cells differ in more than their numbers."""
    return cells.str.replace_all(r"\d+", "").n_unique()


def folder_of(table: Table, index: int) -> Path | None:
    """Where a column's pictures are: beside the table, in a folder there, or where the user is."""
    cells, here = table.cells(index), table.path.parent
    names = cells.filter(cells != "").head(20).str.replace_all("\\", "/", literal=True)
    beside = sorted(here.iterdir(), key=lambda path: table.path.stem not in path.name)[:1000]
    folders = (here, *filter(Path.is_dir, beside), Path())
    return next((f for f in folders if any((f / name).is_file() for name in names)), None)


def _is_numeric(table: Table, index: int, distinct: int) -> bool:
    found = table.parsed(index)
    wrong, given = found.wrong.sum(), np.count_nonzero(~np.isnan(found.values))
    are_letters = all(len(unit) == 1 and unit.isalpha() for unit in found.units)
    if len(found.units) > 1 and (distinct <= 20 or len(found.units) > 6 or are_letters):
        return False  # such as seats and sizes
    has_strays = wrong < STRAY * (given + wrong) and distinct > 20
    return not wrong or has_strays or found.unclear is not None


def _is_prose(cells: pl.Series, distinct: pl.Series, some: pl.Series) -> bool:
    """Words that seldom recur, or long ones. Some scripts put no space between their words."""
    wordy = some.str.contains(r"\s|[\p{Han}\p{Hiragana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]").mean()
    long = some.str.len_bytes().to_numpy().mean() > 30 and len(distinct) > 10
    return float(wordy) > 0.25 and (long or len(distinct) > (cells != "").sum() / 2)  # type: ignore[arg-type]


def _numbers_copies(table: Table, index: int, others: list[int]) -> bool:
    """Whether its values recur only in rows that are copies, among rows that otherwise vary."""
    count = len(table.distinct(index))
    pairs = (pl.DataFrame({"a": table.cells(index), "b": table.cells(each)}) for each in others)
    is_key = all(count >= 0.98 * pair.n_unique() for pair in pairs)
    return is_key and any(len(table.distinct(other)) > count / 2 for other in others)


def _may_count(found: Numbers) -> bool:
    """Whether they are written as serial numbers can be, like 17, 100A and 2024.0001."""
    values = found.values[np.isfinite(found.values)]
    if not len(values) or any(not unit.isalpha() or unit[1:] for unit in found.units):
        return False
    return bool((values == values.round()).all() or np.ptp(values) < 1e-3 * values.min())


def _is_serial(found: Numbers, unique: float) -> bool:
    """Whole numbers that count the rows, or that lie too densely never to recur by chance.

    `unique` is the share of the rows that have a number of their own.
    """
    values = found.values[np.isfinite(found.values)]
    distinct, first = np.unique(values, return_index=True)
    if len(distinct) < 10:
        return False
    is_whole, steps = not (found.units or (distinct % 1).any()), np.diff(distinct)
    is_even = np.isclose(steps, np.median(steps), rtol=1e-3, atol=0).mean() > 0.9
    if unique <= 0.9:  # as when each specimen has two rows
        moves = np.sign(np.diff(values))
        in_runs = (moves == 0).mean() > 0.3 and abs(moves[moves != 0].mean()) > 0.9
        return bool(is_whole and is_even and in_runs)
    follows = abs(np.sign(np.diff(first)).mean()) > 0.9
    if not is_whole:
        return bool(follows and is_even)
    return bool(follows or (unique >= 0.98 and len(distinct) ** 2 > 16 * np.ptp(distinct)))
