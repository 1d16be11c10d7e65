"""From the cells of a CSV or a sheet to a table: its header, and the rows that hold no data."""

import re
from collections import Counter
from collections.abc import Callable, Collection
from pathlib import Path

import numpy as np
import polars as pl

from geolip_data.core.errors import DataError
from geolip_data.portable.cells import as_cell
from geolip_data.portable.numbers import NO_NUMBER
from geolip_data.tables.numbers import is_number
from geolip_data.tables.table import Table

PADDING = " \t\n\x0b\x0c\xa0\u3000\ufeff"
TOTAL = re.compile(r"(?i)(grand |sub)?tota(l|ls|le|al|ux)|sum(me|ma)?|gesamt\w*|all|合[计計]|итого")


def below_header(
    path: Path,
    frame: pl.DataFrame,
    lines: np.ndarray,
    header: int | None,
    hints: Collection[str],
    keeps_blanks: bool = False,
) -> Table:
    """With `keeps_blanks`, a blank line in a table of one column is a row with an empty cell."""
    filled = np.ones(len(frame), bool)
    edge = frame.to_series().fill_null("")  # tells which few rows need a closer look
    blank = ((edge < "!") | (edge.str.len_bytes() < 4) & (edge > "~")).arg_true()
    cells = pl.all().str.strip_chars(PADDING).fill_null("")
    filled[blank] = frame[blank].select(pl.any_horizontal(cells != "")).to_series()
    skipped = max(0, (header or 0) - int(lines[0]) + 1) if len(lines) else 0
    first = np.flatnonzero(filled[: skipped + 5000])
    top = frame[first].select(cells)
    if not (rows := top.head(200 + skipped).rows()):
        raise DataError(f"{path} has no rows.")
    widths = [max(i for i, cell in enumerate(row, 1) if cell) for row in rows]
    width = Counter(widths[:200]).most_common(1)[0][0]
    start, named = _find_start(top, width, hints)
    if header:
        if header not in lines[first]:
            raise DataError(f"data.header is {header}, but no row starts on that line of {path}.")
        start = lines[first].tolist().index(header)
    named = named if header is None else bool(header)
    notes = [f"{path.name}: line {n} is a title, and was skipped." for n in lines[first[:start]]]
    width = max(width, widths[start]) if named else width
    names = list(rows[start][:width]) if named else [str(n + 1) for n in range(width)]
    filled |= keeps_blanks and width == 1
    filled[: first[start] + named] = False

    again = (edge.str.len_bytes() <= len(names[0].encode()) + 8).to_numpy() & filled & named
    for column, name in zip(frame, names, strict=False):
        found = column.filter(again).str.strip_chars(PADDING).fill_null("").str.to_lowercase()
        again[again] = found == name.lower()
    notes += [f"{path.name}: line {n} repeats the header, and was skipped." for n in lines[again]]
    filled &= ~again
    if not filled.any():
        raise DataError(f"{path} has a header and no rows.")
    skip = int(filled.argmax())
    frame, lines = frame[skip:] if filled[skip:].all() else frame.filter(filled), lines[filled]
    for extra in frame[:, width:].select(cells != "").get_columns()[::-1]:
        if extra.any():
            raise DataError(
                f"{path}, line {lines[extra.arg_max()]}: {int(extra.name) + 1} columns, where "
                f"{width} were expected. Put text that holds the separator in quotes, or set "
                "data.separator or data.header."
            )
    return Table(path, names, frame.get_columns()[:width], lines, notes=tuple(notes), typed=False)


def amounts(table: Table, index: int) -> list[float]:
    return list(np.nan_to_num(table.parsed(index).values, posinf=0, neginf=0).tolist())


def without_total(table: Table, earlier: Callable[[], np.ndarray] | None = None) -> Table:
    """A last row is dropped if its numbers are the sums of their columns. If the table is the end
    of a file, `earlier` gives each column's sum so far."""
    last = [as_cell(cells[-1]) for cells in table.columns]
    words = [cell.rstrip(":") for cell in last if cell and not is_number(cell)]
    is_named, sums = any(map(TOTAL.fullmatch, words)), []
    if table.typed or (len(table) < 4 and not earlier) or ((words[1:] or earlier) and not is_named):
        return table
    for index in (index for index, cell in enumerate(last) if is_number(cell)):
        *parts, whole = amounts(table, index)
        total = whole - (earlier()[index] if earlier else 0)
        decimals = re.search(r"[.,](\d{1,2}|\d{4,})\D*$", last[index])  # to which it was rounded
        slack = 1e-9 * abs(whole) + (0.51 / 10 ** len(decimals[1]) if decimals else 0)
        sums.append(
            bool(earlier or np.count_nonzero(parts) > 1) and abs(sum(parts) - total) <= slack
        )
        if not (is_named or sums[-1]):
            return table
    if not any(sums) or not (is_named or len(sums) > 1 or "" in last):
        return table
    return table.without_last("is a total")


def _find_start(top: pl.DataFrame, width: int, hints: Collection[str]) -> tuple[int, bool]:
    """Where the table starts below any titles, and whether that row is a header."""
    for index, cells in enumerate(top.head(20).rows()):
        if len({cell.lower() for cell in cells} & set(hints)) > 1:
            return index, True
    rows = top.rows()
    full = (i for i, cells in enumerate(rows) if sum(map(bool, cells)) >= max(2, width // 2))
    start = next(full, 0)
    if not {cell.lower() for cell in rows[start]}.isdisjoint(hints):  # a header may be repeated
        rows[start + 1 :] = [cells for cells in rows[start + 1 :] if cells != rows[start]]

    # A header is unlike its column: a name above numbers, or above a few labels that recur.
    sure = recurs = unlike = False
    for index, name in enumerate(rows[start]):
        column = [cells[index].lower() for cells in rows[start + 1 :] if cells[index]]
        if name.lower() in column:
            recurs |= not (name[:1].isdigit() and unlike)
        elif column:
            numeric = sum(map(is_number, column)) > 0.9 * len(column) and not is_number(name)
            sure |= name.lower() in hints or (numeric and name.lower() not in NO_NUMBER)
            unlike |= numeric or min(Counter(column).values()) > 1
        else:
            sure |= name.lower() in hints
    return start, sure or (unlike and not recurs)
