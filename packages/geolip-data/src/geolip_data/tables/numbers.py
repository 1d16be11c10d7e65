"""A whole column of numbers: its decimal mark, its units, and the cells that are no number."""

import re
from dataclasses import dataclass

import numpy as np
import polars as pl

from geolip_data.portable.numbers import NO_NUMBER, SHARES, THOUSANDS, guess_mark, read_number

_WRITTEN = {".": float, ",": float, "digits": str, "unit": str, "gap": bool}


@dataclass(frozen=True)
class Numbers:
    """A column's values, with NaN for a gap and for a cell that is `wrong`."""

    values: np.ndarray
    wrong: np.ndarray
    mark: str | None = None
    """The decimal mark, if it matters."""
    unclear: int | None = None
    """A row whose comma or point could mark either decimals or thousands."""
    units: tuple[str, ...] = ()
    is_shown: bool = True
    """Whether the cells themselves show the mark."""


def is_number(cell: str) -> bool:
    """A quick test of one cell. It passes all that `parse_numbers` reads, but for words."""
    return bool(re.fullmatch(r"[^\w]{0,3}\d[\d.,'’\s]*([eE][-+]?\d+)?[^\w]{0,3}", cell))


def parse_numbers(cells: pl.Series, likely: str | None = None, separator: str = "") -> Numbers:
    """`likely` is the decimal mark of cells that do not show it, such as `1,250`."""
    plain = cells.cast(pl.Float64, strict=False)
    pointed = cells.filter(plain.is_not_null() & cells.str.contains(".", literal=True))
    shows_point = not all(some.str.contains(THOUSANDS).all() for some in (pointed[:100], pointed))
    are_gaps = cells.filter(plain.is_null()).unique().str.to_lowercase().is_in(NO_NUMBER).all()
    if are_gaps and (shows_point or pointed.is_empty()):
        return Numbers(plain.to_numpy(), np.zeros(len(cells), bool), "." if shows_point else None)

    found = _either_way(cells)
    point, comma, unit = found["."], found[","], found["unit"]
    only = {".": point.is_not_null() & comma.is_null(), ",": comma.is_not_null() & point.is_null()}
    shown = [mark for mark, rows in only.items() if rows.any()]
    units = sorted(set(unit.drop_nulls().unique()) - {""})
    mark = shown[0] if shown else likely
    mark = mark or guess_mark(found["digits"].drop_nulls().unique().to_list(), units, separator)
    unclear = only[","] if shown[1:] else (point != comma).fill_null(False) & (mark is None)
    values = found[mark or "."]
    if SHARES & set(units) and ((unit == "") & (values != 0)).any():
        units.append("plain numbers")
    wrong = (values.is_null() & ~found["gap"]).to_numpy()
    row = unclear.arg_max() if unclear.any() else None
    matters = shown or (point != comma).any()
    return Numbers(
        values.to_numpy(), wrong, mark if matters else None, row, tuple(units), bool(shown)
    )


def _either_way(cells: pl.Series) -> pl.DataFrame:
    """Each cell's value with `.` and with `,` as the decimal mark, its `digits` and its `unit`."""
    written = cells.unique().alias("cell")
    scales = bool(written.str.contains(r"\d[kK]$").any())
    parts = [
        pl.DataFrame(
            [read_number(cell, scales) for cell in some.to_series()], _WRITTEN, orient="row"
        )
        for some in written.to_frame().iter_slices()
    ]
    found = pl.concat(parts).with_columns(written)
    return cells.to_frame("cell").join(found, "cell", "left", maintain_order="left")
