"""CSV and TSV as cells of text. polars reads a regular file, and `csv` any other."""

import csv
import io
import re
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

import clevercsv
import numpy as np
import polars as pl

from geolip_data.core.errors import DataError
from geolip_data.core.files import Content, as_text
from geolip_data.core.limits import MAX_CELL, MAX_COLUMNS, cell_too_large

SEPARATORS = "\t;,|"
CHUNK = 1 << 18  # bytes that stay in the processor's cache
Cells = tuple[pl.DataFrame, np.ndarray, str]  # the line on which each row starts; the separator

csv.field_size_limit(2**31 - 1)  # the caller has a limit of its own


def cells_in(path: Path, content: Content, separator: str | None, hints: Collection[str]) -> Cells:
    for start in range(0, len(content) - MAX_CELL, MAX_CELL):  # spares parsing most such files
        if content.find(b"\n", start, start + MAX_CELL) < 0:
            raise cell_too_large(f"{path}, line {content[:start].count(10) + 1}")
    head = content[: 1 << 16].decode(errors="ignore")
    sample = [line for line in head.split("\n") if line.strip()][:100]
    separator = _separator(path, sample, separator, hints)
    if separator != "\t" or content.find(b'"') < 0:
        return _cells(path, content, sample, separator, literal=False)
    # A TSV often has stray quotes, which would swallow rows. They are text, if each line is a row.
    unquoted = [line for line in sample[:20] if '"' not in line and "\t" in line]
    tabs = max(line.count("\t") for line in unquoted[:1] + unquoted[-1:] or sample[:20])
    if any(line.count(b"\t") != tabs for line in content[:].split(b"\n") if b'"' in line):
        with suppress(DataError):
            return _cells(path, content, sample, separator, literal=False)
    return _cells(path, content, sample, separator, literal=True)


def _cells(path: Path, content: Content, sample: list[str], separator: str, literal: bool) -> Cells:
    if not literal and separator.isascii() and _quotes_are_regular(content, separator):
        width = max(map(len, csv.reader(sample, delimiter=separator)), default=1)
        with suppress(pl.exceptions.PolarsError):  # such as a wider row, which `csv` will find
            schema = dict.fromkeys(map(str, range(min(width, MAX_COLUMNS))), pl.String)
            source = content if isinstance(content, bytes) else path.absolute()
            frame = pl.read_csv(
                source, has_header=False, separator=separator, schema=schema, glob=False
            )
            return frame, _lines(path, frame, separator, content.find(b'"') >= 0), separator
    rows = _parse(path, as_text(path, content), separator, literal)
    if (width := max(map(len, rows), default=1)) > MAX_COLUMNS:
        raise DataError(f"{path} has {width:,} columns, over the limit of {MAX_COLUMNS:,}.")
    columns = {str(i): [row[i] if i < len(row) else "" for row in rows] for i in range(width)}
    frame = pl.DataFrame(columns, dict.fromkeys(columns, pl.String))
    return frame, _lines(path, frame, separator, True), separator


def separator_named(name: str) -> str:
    separator = {"tab": "\t", "\\t": "\t", "space": " "}.get(name.lower(), name)
    if len(separator) != 1 or separator in '"\n':
        raise DataError(f"data.separator is one character, `tab` or `space`, not {name!r}.")
    return separator


def _separator(path: Path, sample: list[str], given: str | None, hints: Collection[str]) -> str:
    if given is not None:
        return separator_named(given)
    named = [{c.strip('" ').lower() for c in re.split(r"[\t;,|]", line)} for line in sample[:2]]
    if not sample or (sample[0].strip('" ').lower() in hints and named[-1].isdisjoint(hints)):
        return "," if path.suffix.lower() == ".csv" else "\t"  # one named column
    closed = (text := "\n".join(sample)).encode() + b'"' * (text.count('"') % 2)
    top = "\n".join(sample[:5]).lower()
    marks = sorted(SEPARATORS, key=lambda m: set(top.replace("\n", m).split(m)).isdisjoint(hints))
    for separator in marks:  # CleverCSV is misled by prose with a comma in every row
        widths = [len(row) for row in csv.reader(sample, delimiter=separator)]
        below = set(widths[len(widths) // 10 : -1] or widths)  # any titles, and above a cut row
        fits = len(below) == 1 and below != {1} and _quotes_are_regular(closed, separator)
        if fits or all("\t" in line for line in sample):
            return separator
    brief = re.sub(r'[^\t;,|"\n]{40,}', "some words", text)  # a long cell is slow
    dialect = clevercsv.Sniffer().sniff(brief, delimiters=SEPARATORS)
    if not (dialect and dialect.delimiter):
        raise DataError(f"{path} has no columns parted by tabs or by , ; or |. Set data.separator.")
    return dialect.delimiter


def _quotes_are_regular(content: Content, separator: str) -> bool:
    """Whether every quote opens a cell, closes one or is doubled, as polars requires."""
    raw, seen = np.frombuffer(content, np.uint8), 0
    for start in range(0, len(raw) if content.find(b'"') >= 0 else 0, CHUNK):
        quotes = np.flatnonzero(raw[start : start + CHUNK] == ord('"')) + start
        quotes[seen % 2 :: 2] -= 1  # to the byte before an opening quote
        quotes[1 - seen % 2 :: 2] += 1
        if raw.take(quotes, mode="clip").tobytes().translate(None, f'{separator}\n"'.encode()):
            return False
        seen += len(quotes)
    return seen % 2 == 0


def _parse(path: Path, text: str, separator: str, literal: bool) -> list[list[str]]:
    if literal:
        quoted = re.compile(r'^ *"((?:[^"]|"")*)" *$')
        lines = (line.split(separator) for line in text.split("\n"))
        return [[quoted.sub(lambda m: m[1].replace('""', '"'), c) for c in row] for row in lines]
    reader = csv.reader(io.StringIO(text), delimiter=separator, strict=True, skipinitialspace=True)
    rows, line = [], 1
    try:
        for cells in reader:
            rows.append(cells)
            line = reader.line_num + 1
    except csv.Error as error:
        raise DataError(
            f"{path}, line {line}: a double quote is not closed at the end of its cell ({error}). "
            'Within a quoted cell, write a quote as "".'
        ) from None
    return rows


def _lines(path: Path, frame: pl.DataFrame, separator: str, quoted: bool) -> np.ndarray:
    """Two stray quotes make one cell of the rows between them, each with its label. Refuse that."""
    lines = np.arange(1, len(frame) + 1)
    if not quoted or not any(cells.str.contains("\n", literal=True).any() for cells in frame):
        return lines
    counts = frame.select(pl.sum_horizontal(pl.all().str.count_matches("\n", literal=True)))
    breaks = counts.to_series().to_numpy().astype(int)
    lines += breaks.cumsum() - breaks
    firsts, lasts = (set(frame.filter(breaks == 0).to_series(end).unique()) for end in (0, -1))
    for line, cells in zip(lines[breaks > 0], frame.filter(breaks > 0).rows(), strict=True):
        for cell in (cell for cell in cells if cell and "\n" in cell.strip()):
            rows = [row.split(separator) for row in cell.split("\n") if row]
            ends = all(len(row) > 1 and row[-1] in lasts for row in rows[:-1])
            if ends or all(len(row) > 1 and row[0] in firsts for row in rows[1:]):
                raise DataError(
                    f"{path}, line {line}: a double quote opens a cell that swallows the next "
                    f'{len(rows) - 1} rows. Quote the whole cell, and write a quote in it as "".'
                )
    return lines
