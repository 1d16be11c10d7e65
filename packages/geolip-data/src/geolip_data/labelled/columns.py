"""Which of a table's columns is the text, and which the label."""

from collections.abc import Callable, Collection

from geolip_data.core.errors import DataError, listing
from geolip_data.core.reading import Reading
from geolip_data.tables.table import Table

TEXT_NAMES = ("text", "sentence", "message", "sms", "review", "content", "body", "tweet", "comment")
LABEL_NAMES = ("label", "labels", "class", "category", "target", "sentiment")


class NoColumn(DataError):
    """No column fits."""


def set_column(table: Table, key: str, given: str | None, reading: Reading) -> int | None:
    """The column that a setting names. A model's table need not be laid out as its first was."""
    if reading.is_given(key):
        return table.find(f"data.{key}", given)
    if (remembered := reading.remembered(key)) is None:
        return column_if_there(table, given)
    if table.names[0] == "1":  # it has no header, so only a number can say
        return column_if_there(table, remembered, given)
    return table.find(f"data.{key}", None, [remembered.lower()])


def column_if_there(table: Table, *names: str | None) -> int | None:
    """The first of `names` that is a column's, or else the first that is a column's number."""
    wanted = [name.strip().lower() for name in names if name]
    numbers = (int(name) - 1 for name in wanted if name.isdecimal())
    found = table.find("the column", None, wanted)
    return next((n for n in numbers if 0 <= n < len(table.names)), None) if found is None else found


def text_column(
    table: Table, given: str | None, reading: Reading, taken: Collection[int | None]
) -> int:
    found = set_column(table, "text_column", given, reading)
    return only(table, "text_column", TEXT_NAMES, is_prose, taken) if found is None else found


def only(
    table: Table,
    key: str,
    usual: Collection[str],
    fits: Callable[[list[str]], bool],
    taken: Collection[int | None],
) -> int:
    """The one column with a usual name, or else the one whose cells fit."""
    free = [index for index in range(len(table.names)) if index not in taken]
    found = [index for index in free if table.names[index].lower() in usual]
    found = found or [index for index in free if fits([cell for cell in table.text(index) if cell])]
    if len(found) == 1:
        return found[0]
    options = listing(table.names[index] for index in found or free)
    if found:
        raise DataError(f"{table.path}: data.{key} could be any of the columns {options}. Set it.")
    raise NoColumn(f"{table.path}: data.{key} fits none of the columns {options}. Set it.")


def is_prose(cells: list[str]) -> bool:
    wordy = sum(" " in cell or not cell.isascii() for cell in cells) > len(cells) / 4
    few = len(set(cells)) <= 10 and recurs(cells)  # labels such as `very good`
    return wordy and not few and sum(cell[0].isdigit() for cell in cells) < 0.9 * len(cells)


def recurs(cells: list[str]) -> bool:
    """A few short values, each used again and again."""
    distinct = set(cells)
    return 1 < len(distinct) <= len(cells) / 2 and sum(map(len, distinct)) < 20 * len(distinct)
