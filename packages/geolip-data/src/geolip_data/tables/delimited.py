"""CSV and TSV as people save them: finding the separator, the header and the rows."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection
from pathlib import Path
from typing import Literal

from geolip_data.core.errors import DataError

SEPARATORS = ("\t", ";", ",", "|")  # where two fit, the rarer in prose and numbers comes first
LOOK = 200  # lines from which the layout is judged

Row = tuple[int, list[str]]  # the line on which it starts, and its cells

csv.field_size_limit(max(csv.field_size_limit(), 1 << 24))


def read_delimited(
    path: Path, text: str, separator: str | None, header: int | None, hints: Collection[str]
) -> tuple[list[str] | None, list[Row], list[str]]:
    """The column names if there are any, the rows, all of one width, and notes."""
    separator = _separator(path, text, separator, hints)
    rows = [row for row in _split(path, text, separator) if any(row[1])]
    if not rows:
        raise DataError(f"{path} has no rows.")
    width = Counter(len(cells) for _, cells in rows[:LOOK]).most_common(1)[0][0]
    if header:
        start = next((i for i, (line, _) in enumerate(rows) if line == header), None)
        if start is None:
            raise DataError(f"data.header is {header}, but no row starts on that line of {path}.")
        named = True
    else:
        start, named = _find_start(rows, width, hints)
        named = named and header is None

    notes = [f"{path.name}: line {line} is a title, and was skipped." for line, _ in rows[:start]]
    names = rows[start][1] if named else None
    width, body = len(names) if names else width, []
    for line, cells in rows[start + named :]:
        if any(cells[width:]):
            raise DataError(
                f"{path}, line {line}: {len(cells)} columns, where {width} were expected. Put "
                f"text that holds {separator!r} in quotes, or set data.separator or data.header."
            )
        if cells == names:
            notes.append(f"{path.name}: line {line} repeats the header, and was skipped.")
        else:
            body.append((line, cells[:width] + [""] * (width - len(cells))))
    return names, body, notes


def _separator(path: Path, text: str, given: str | None, hints: Collection[str]) -> str:
    if given is not None:
        given = {"tab": "\t", "\\t": "\t", "space": " "}.get(given.lower(), given)
        if len(given) != 1 or given in '"\n':
            raise DataError(f"data.separator is one character, `tab` or `space`, not {given!r}.")
        return given
    lines = [line for line in text[: 1 << 20].split("\n") if line.strip()][:LOOK]

    def fit(separator: str) -> int:
        quoting: Literal[0, 3] = csv.QUOTE_NONE if separator == "\t" else csv.QUOTE_MINIMAL
        parsed = csv.reader(lines, delimiter=separator, quoting=quoting, skipinitialspace=True)
        widths = Counter(len(cells) for cells in parsed if len(cells) > 1)
        return max(widths.values(), default=0)

    best = max(SEPARATORS, key=fit)
    if lines and lines[0].strip('" ').lower() in hints and fit(best) < len(lines) - 1:
        return "," if path.suffix.lower() == ".csv" else "\t"  # one named column
    if lines and not fit(best):
        raise DataError(f"{path} has no columns parted by tabs or by , ; or |. Set data.separator.")
    return best


def _split(path: Path, text: str, separator: str) -> list[Row]:
    if separator != "\t":
        return _parse(path, text, separator)
    # A TSV often has stray quotes, which a CSV parser would let swallow the rows below. So each
    # line is a row, unless reading the quotes makes the table more regular.
    lines = enumerate(text.split("\n"), 1)
    literal = [(line, [_unquoted(cell.strip()) for cell in row.split("\t")]) for line, row in lines]
    try:
        return min(literal, _parse(path, text, separator), key=_irregular)
    except DataError:
        return literal


def _irregular(rows: list[Row]) -> int:
    widths = Counter(len(cells) for _, cells in rows if any(cells))
    return widths.total() - max(widths.values(), default=0)


def _parse(path: Path, text: str, separator: str) -> list[Row]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, strict=True, skipinitialspace=True)
    rows, line = [], 1
    try:
        for cells in reader:
            rows.append((line, [cell.strip() for cell in cells]))
            line = reader.line_num + 1
    except csv.Error as error:
        raise DataError(
            f"{path}, line {line}: a double quote is not closed at the end of its cell ({error}). "
            'Within a quoted cell, write a quote as "".'
        ) from None
    _check_swallowed(path, rows, separator)
    return rows


def _check_swallowed(path: Path, rows: list[Row], separator: str) -> None:
    """Two stray quotes make one cell of the rows between them. Its lines then hold their labels."""
    whole = [cells for _, cells in rows if cells and not any("\n" in cell for cell in cells)]
    firsts, lasts = ({cells[end] for cells in whole} - {""} for end in (0, -1))
    for line, cells in rows:
        for cell in cells:
            parts = [[piece.strip() for piece in row.split(separator)] for row in cell.split("\n")]
            ends = any(len(row) > 1 and row[-1] in lasts for row in parts[:-1])
            if ends or any(len(row) > 1 and row[0] in firsts for row in parts[1:]):
                raise DataError(
                    f"{path}, line {line}: a double quote opens a cell that swallows the next "
                    f'{len(parts) - 1} rows. Quote the whole cell, and write a quote in it as "".'
                )


def _unquoted(cell: str) -> str:
    whole = re.fullmatch(r'"((?:[^"]|"")*)"', cell)
    return whole[1].replace('""', '"').strip() if whole else cell


def _find_start(rows: list[Row], width: int, hints: Collection[str]) -> tuple[int, bool]:
    """Where the table starts below any titles, and whether that row is a header."""
    for index, (_, cells) in enumerate(rows[:20]):
        if len({cell.lower() for cell in cells} & set(hints)) > 1:
            return index, True
    full = (i for i, (_, cells) in enumerate(rows) if sum(map(bool, cells)) >= max(2, width // 2))
    start = next(full, 0)
    first, below = rows[start][1], [cells for _, cells in rows[start + 1 : start + 5000]]

    # A header is unlike its column: a name above numbers, or above a few labels that recur.
    unlike = any(cell.lower() in hints for cell in first)
    for index, name in enumerate(first):
        column = [cells[index].lower() for cells in below if len(cells) > index and cells[index]]
        if name.lower() in column and not (name[:1].isdigit() and unlike):
            return start, False
        numeric = sum(map(_is_number, column)) > 0.9 * len(column) and not _is_number(name)
        unlike |= bool(column) and (numeric or min(Counter(column).values()) > 1)
    return start, unlike


def _is_number(cell: str) -> bool:
    return bool(re.fullmatch(r"[-+−]?[\d.,]*\d([eE][-+]?\d+)?", cell))
