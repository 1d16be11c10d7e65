"""Which of a table's columns is the text, and which the label."""

from collections.abc import Callable

from geolip_data.core.errors import DataError, listing
from geolip_data.tables.table import Table

TEXT_NAMES = ("text", "sentence", "message", "sms", "review", "content", "body", "tweet", "comment")
LABEL_NAMES = ("label", "labels", "class", "category", "target", "sentiment")


def choose_columns(table: Table, text: str | None, label: str | None) -> tuple[int, int]:
    """Those that are named, or else the only ones that make sense."""
    chosen = [table.find("data.text_column", text), table.find("data.label_column", label)]
    roles = [
        ("data.text_column", TEXT_NAMES, _is_prose),
        ("data.label_column", LABEL_NAMES, _recurs),
    ]
    for role, (key, usual, fits) in enumerate(roles):
        if chosen[role] is None:
            chosen[role] = _only(table, key, usual, fits, taken=chosen[1 - role])
    first, second = chosen
    if first is None or second is None or first == second:
        raise DataError("data.text_column and data.label_column are the same column.")
    return first, second


def choose_text(table: Table, given: str | None) -> int:
    """In a new table, which may have no labels, and need not have the columns of the old."""
    index = table.find("data.text_column", None, [(given or "text").lower()])
    return _only(table, "data.text_column", TEXT_NAMES, _is_prose, None) if index is None else index


def _only(
    table: Table,
    key: str,
    usual: tuple[str, ...],
    fits: Callable[[list[str]], bool],
    taken: int | None,
) -> int:
    free = [index for index in range(len(table.names)) if index != taken]
    found = [index for index in free if table.names[index].lower() in usual]
    found = found or [index for index in free if fits([cell for cell in table.text(index) if cell])]
    if len(found) != 1:
        options = listing(table.names[index] for index in found or free)
        problem = "could be any of" if found else "fits none of"
        raise DataError(f"{table.path}: {key} {problem} the columns {options}. Set it.")
    return found[0]


def _is_prose(cells: list[str]) -> bool:
    wordy = sum(" " in cell or not cell.isascii() for cell in cells) > len(cells) / 4
    few = len(set(cells)) <= 10 and _recurs(cells)  # labels such as `very good`
    return wordy and not few and sum(cell[0].isdigit() for cell in cells) < 0.9 * len(cells)


def _recurs(cells: list[str]) -> bool:
    """A few short values, each used again and again."""
    distinct = set(cells)
    return 1 < len(distinct) <= len(cells) / 2 and sum(map(len, distinct)) < 20 * len(distinct)
