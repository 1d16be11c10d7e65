"""What a source's labels are: a class, several labels, or a number."""

import ast
import re
from collections.abc import Collection, Sequence
from contextlib import suppress

import numpy as np
import polars as pl

from geolip_data.core.errors import DataError
from geolip_data.core.names import tidy
from geolip_data.portable.cells import NO_LABEL
from geolip_data.portable.numbers import NO_NUMBER
from geolip_data.tables.numbers import parse_numbers
from geolip_data.tables.table import Table

CLASS_NAME = re.compile(r"(?i)(.*[ _.])?(class|category|intent|type|id|code|species|topic)")
COUNT_NAME = re.compile(r"(?i)(.*[ _.])?(counts?|cnt|total|age)|(n|num|number)[ _.].*")
FEW = 10  # whole numbers that need no reason to be classes


def label_cells(table: Table, index: int) -> pl.Series:
    """With the names that the file declares for its numbers. It is empty where a row has none."""
    cells, declared = table.cells(index), declared_names(table, index)
    cells = cells.str.normalize("NFC").str.replace(r"^(-?\d+)[.,]0{1,2}$", "$1")  # a sheet's 1.0
    if not declared and cells[:20].str.starts_with("[").any():
        return _without_flags(cells)
    if not declared or table.columns[index].dtype == pl.String:
        return cells
    names = {str(number): name for number, name in enumerate(declared)} | {"-1": "", "": ""}
    if table.columns[index].dtype.is_nested():
        names = {c: str([names.get(n, n) for n in parts_of(c)]) if c else c for c in cells.unique()}
    if (outside := ~cells.is_in(list(names))).any():
        raise DataError(
            f"{table.where(outside.arg_max())}: the label {cells.filter(outside)[0]} is outside "
            f"the file's {len(declared)} class names."
        )
    return cells.replace_strict(names)


def _without_flags(cells: pl.Series) -> pl.Series:
    """Lists with a 0 or 1 for each label become lists of the labels' numbers."""
    lists = {cell: re.findall(r"[^][\s,]+", cell.lower()) for cell in cells.unique() if cell}
    flags = {"0": 0, "0.0": 0, "0.": 0, "false": 0, "1": 1, "1.0": 1, "1.": 1, "true": 1}
    widths, used = set(map(len, lists.values())), set().union(*lists.values())
    if len(widths) > 1 or widths == {1} or not used <= set(flags):
        return cells
    numbers = {cell: [n for n, f in enumerate(each) if flags[f]] for cell, each in lists.items()}
    return cells.replace({cell: str(each) for cell, each in numbers.items()})


def declared_names(table: Table, index: int) -> list[str]:
    """ImageNet has two classes called "crane", which matching by name would merge."""
    names: dict[str, None] = {}
    for number, name in enumerate(map(tidy, table.declared.get(table.names[index], ()))):
        names[f"{name} ({number})" if name in names else name] = None
    return list(names)


def missing_among(labels: Collection[str]) -> set[str]:
    """Among codes in capitals, such as `EMEA` and `APAC`, `NA` is one more."""
    codes = (
        re.fullmatch("(?!(YES|TRUE|POS|SPAM)$)[A-Z][A-Z&/ -]{1,5}", c)
        for c in set(labels) - NO_LABEL
    )
    return NO_LABEL - {"NA"} if all(codes) else NO_LABEL


def parts_of(cell: str, marks: str = ";|") -> list[str]:
    """The labels in a cell such as `a;b`, `a|b` or `["a", "b"]`."""
    if re.fullmatch(r"(?s)[\[({].*[\])}]", cell):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            listed = ast.literal_eval(re.sub(r"(?<=['\"])\s+(?=['\"])", ",", cell))  # NumPy's too
            if isinstance(listed, list | tuple | set):
                return [tidy(each) for each in listed if each is not None]
        cell, marks = cell[1:-1], marks + ","
    return [part for part in map(tidy, re.split(f"[{marks}]", cell)) if part]


def marks_between(cells: Collection[str]) -> str | None:
    """What parts the labels in these different cells, if they come in several combinations."""
    if all(cell[0] == "[" and cell[-1] == "]" for cell in cells):
        return ";|" if any(len(parts_of(cell)) != 1 for cell in cells) else None
    for marks in (";|", ","):
        joined = [parts_of(cell, marks) for cell in cells if re.search(f"[{marks}]", cell)]
        parts = {part for each in joined for part in each}
        alone = len(parts.intersection(cells))
        needed = len(parts) / 2 if marks == "," else 0  # a comma is common within a name
        if parts and (alone > needed or len(joined) > len(parts)):
            return marks
    return None


def choose_target(
    cells: pl.Series, name: str, where: str, numbers: Sequence[np.ndarray]
) -> tuple[str, str]:
    """`class`, `labels` or `number`, and a note, for labels that are null where there is none.

    `numbers` are columns of inputs for the first rows.
    """
    distinct = cells.drop_nulls().unique(maintain_order=True)
    counts = cells.drop_nulls().unique_counts().to_numpy()
    given = ~distinct.str.to_lowercase().is_in(NO_NUMBER).to_numpy()
    found = parse_numbers(distinct)
    is_value = ~np.isnan(found.values)
    values, place = np.unique(found.values[is_value], return_inverse=True)
    sizes = np.bincount(place, counts[is_value], len(values))
    if len(values) < 3 or sizes.sum() < 0.9 * counts[given].sum() or len(found.units) > 2:
        if len(distinct) and marks_between(distinct.to_list()):
            return "labels", "Rows have several labels. See data.target=class."
        return "class", ""
    is_whole = ~distinct.str.contains(",").to_numpy()
    may_list = not found.units and distinct.str.extract(",(.*)").n_unique() > 4
    if may_list and found.mark == "," and counts @ is_whole > sizes.sum() / 4:
        raise DataError(
            f"{where}: a label such as {distinct.filter(~is_whole)[0]} could be a number, or "
            "several labels. Set data.target=number or data.target=labels."
        )
    low, high, rows, kinds = values[0], values[-1], sizes.sum(), len(values)
    seen = f"{kinds:,} different numbers from {low:g} to {high:g}"
    as_class = "class", f"The labels, {seen}, are read as classes. See data.target=number."
    as_number = "number", f"Regression, as the labels are {seen}. See data.target=class."
    is_dense = low in (-1, 0, 1) and kinds > 0.95 * (high - low)
    is_few = is_dense or kinds <= 2 * FEW
    if found.units or (values % 1).any():
        if kinds > FEW or kinds > rows / 2:
            return as_number
    elif kinds <= FEW:
        return as_class
    elif COUNT_NAME.fullmatch(name):
        return as_number
    elif kinds > max(0.9 * rows, 2 * FEW) and (is_dense or name.lower() in ("label", "labels")):
        return "class", ""  # which is then refused as an identifier
    elif CLASS_NAME.fullmatch(name) or (is_few and not _count(cells, sizes, numbers)):
        return as_class
    elif rows < 5 * kinds:
        return as_number
    elif kinds < 0.3 * (high - low) and not _count(cells, sizes, numbers):  # codes
        return as_class
    raise DataError(
        f"{where}: the labels are {seen}, which could be classes or measurements. Set "
        "data.target=class or data.target=number."
    )


def _count(cells: pl.Series, sizes: np.ndarray, numbers: Sequence[np.ndarray]) -> bool:
    """Whether the highest values grow rare, or follow an input. A class's number does neither."""
    top = sizes[-max(3, len(sizes) // 8) :]
    if top.mean() < 0.35 * sizes.mean() and top.max() < 0.75 * sizes.mean():
        return True
    values = cells.cast(pl.Float64, strict=False)
    pairs = (pl.DataFrame({"a": a, "b": values[: len(a)]}).fill_nan(None) for a in numbers)
    ranked = (pair.select(pl.corr("a", "b", method="spearman")).item() for pair in pairs)
    return bool(np.ptp(sizes) > 1 and any(abs(each or 0) > 0.5 for each in ranked))
