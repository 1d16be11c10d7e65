"""CSV in which text stays text."""

from typing import Any

import polars as pl

FORMULA = r"^\s*[-+=@]|^[\t\r]"
HARMLESS = r"^\s*([-+]+|[-+] ?\p{Sc}? ?[\d.,' ]+([eE][-+]?\d+)? ?[%\p{Sc}]?)\s*$"  # such as -1.5


def to_csv(frame: pl.DataFrame, header: bool = True, **dialect: Any) -> str:
    """A spreadsheet would run text that begins like a formula, so that gets a leading quote."""
    text = pl.col(pl.String)
    runs = text.str.contains(FORMULA) & ~text.str.contains(HARMLESS)
    safe = pl.when(runs).then("'" + text).when(text != "").then(text).name.keep()
    return frame.with_columns(safe).write_csv(include_header=header, **dialect)
