"""Which columns of a table are its labels, splits, groups and times, and which its inputs."""

from collections.abc import Collection, Sequence
from typing import Any

from geolip_data.core.errors import DataError, listing
from geolip_data.core.layout import split_named
from geolip_data.core.names import fold
from geolip_data.portable.pixels import IMAGE_COLUMNS
from geolip_data.reading import LABEL_NAMES, Kinds, Reading
from geolip_data.tables import Table
from geolip_data.tables.kinds import ID_NAME, TEXT_NAMES, kind_of, why_unused, wordings

RICH = ("text", "image", "vector")  # inputs that are never a label
USUAL_LABELS = {"fine_label"}, {"label", "labels", "target"}, {*LABEL_NAMES, "outcome"}
USUAL = {"text": TEXT_NAMES, "image": IMAGE_COLUMNS, "vector": ("features",)}


def classify(table: Table, free: Sequence[int], task: str) -> Kinds:
    """A column of varied words is a text, if the task needs one or nothing else can be read."""
    kinds: Kinds = {}
    for index in free:
        kind = kind_of(table, index)
        kinds[index] = kind, why_unused(table, index, kind, [i for i in free if i != index])
    used = {kind for index, (kind, why) in kinds.items() if not why and not _recurs(table, index)}
    if used and (task != "text" or "text" in used):
        return kinds
    worded = [i for i, (kind, _) in kinds.items() if kind in ("text", "category")]
    worded = [index for index in worded if not ID_NAME.fullmatch(table.names[index])]
    best = max(worded, key=lambda index: len(table.distinct(index)), default=None)
    if best is not None and (kinds[best][0] == "text" or wordings(table.cells(best)) > 10):
        kinds[best] = "text", None
    return kinds


def named_column(table: Table, key: str, reading: Reading, must: bool = False) -> int | None:
    """The column that a setting names. A model's table need not be laid out as its first was."""
    given = getattr(reading, key)
    if given and given.lower() == "none" and key != "text_column":
        return None
    if reading.is_given(key):
        return table.find(f"data.{key}", given) if must else _if_there(table, given)
    if (remembered := reading.remembered(key)) is None or table.names[0] == "1":  # no header
        return _if_there(table, remembered, given)
    return table.find(f"data.{key}", None, [remembered])


def split_column(table: Table, reading: Reading, must: bool = False) -> int | None:
    if reading.split_column:
        return named_column(table, "split_column", reading, must)
    found = table.find("data.split_column", None, ["split"])
    if found is None or str(reading.label_column).lower() == "split":
        return None
    names_splits = any(split_named(fold(cell)) for cell in table.distinct(found)[:50])
    return found if names_splits else None


def label_columns(
    table: Table, kinds: Kinds, others: Sequence[Table], reading: Reading
) -> list[int]:
    """Of the first table. `others` are the source's tables for other splits."""
    if found := known_labels(table, reading.remembered("label_column"), reading):
        return found
    names = [name.lower() for name in table.names]
    free = [i for i in kinds if kinds[i][0] not in ("image", "vector") or names[i] in LABEL_NAMES]
    free = [index for index in free if index not in table.held]
    flags = [index for index in free if kinds[index][0] == "boolean"]
    usual = [*USUAL_LABELS, set() if "x" in names else {"y"}]
    for other in others if not set(names) & USUAL_LABELS[1] else ():
        # A contest's test file lacks the label, or leaves it blank.
        theirs = {name.lower() for index, name in enumerate(other.names) if kind_of(other, index)}
        lacking = [index for index in free if names[index] not in theirs and kinds[index][0]]
        if lacking and theirs & set(names):
            if len(lacking) == 1 or set(lacking) <= set(flags):
                return lacking
            free = lacking
    named = next(filter(None, ([i for i in free if names[i] in each] for each in usual)), [])
    last = len(names) - 1
    if named and names[named[0]] in reading.vague_labels and last in free and last not in named:
        named += [last] * (kinds[last][0] in ("category", "boolean") and _recurs(table, last))
    has_rich = any(kind in RICH and not why for kind, why in kinds.values())
    plain = [i for i in free if kinds[i][0] not in (*RICH, None, "date") and not kinds[i][1]]
    if flags[1:] and not named and (reading.target == "labels" or (has_rich and flags == plain)):
        return flags
    found = named or [i for i in free if _recurs(table, i) and kinds[i][0] not in ("date", "text")]
    found = found or (plain if has_rich else [])
    found = found or [i for i in free if has_rich and len(kinds) == 2 and kinds[i][0] not in RICH]
    # Any column of numbers and categories could be the label, so a guess needs more.
    if len(found) == 1 and (named or found[0] == last or (has_rich and not plain[1:])):
        return found
    options = listing((table.names[index] for index in free), 30)
    raise DataError(f"{table.path}: the label could be any of {options}. Set data.label_column.")


def known_labels(table: Table, names: str | Sequence[str] | None, reading: Reading) -> list[int]:
    """The columns that the settings name, or else those that had these `names` in another table."""
    given = reading.label_column
    if isinstance(given, str) and _if_there(table, given) is None and "," in given:
        given = [name.strip(" '\"") for name in given.strip("[]").split(",")]
    given = [given] if isinstance(given, str) else list(given or ())
    if given and not names and reading.is_given("label_column"):
        return [table.find("data.label_column", name) or 0 for name in given]
    is_bare, earlier = table.names[0] == "1", [names] if isinstance(names, str) else names or ()
    choices = [earlier, (reading.like or {}).get("labels", ()), given * (is_bare or not names)]
    for each in filter(None, choices):
        if names and not is_bare and all(name.isdecimal() for name in each):
            continue  # the model's table had no header, and this one has
        found = [index for name in each if (index := _if_there(table, name)) is not None]
        if len(found) == len(each):
            return found
    return []


def later_labels(
    table: Table, split: str, first: Table, label: list[int], reading: Reading
) -> list[int]:
    """Nothing for a file of another split that lacks the labels, as a contest's test does."""
    if found := known_labels(table, [first.names[index] for index in label], reading):
        return found
    new = [i for i, name in enumerate(table.names) if fold(name) not in map(fold, first.names)]
    found = [index for index in new if table.names[index].lower() in LABEL_NAMES]
    if len(table.names) == 2 or "1" in (first.names[0], table.names[0]):  # or there is no header
        found = found or [index for index in new if _recurs(table, index)]
    if len(found) != 1 and split == "train":
        raise DataError(f"{table.path} lacks the label {listing(first.names[i] for i in label)}.")
    return found if len(found) == 1 else []


def input_column(
    table: Table,
    column: dict[str, Any],
    reading: Reading,
    known: dict[str, Any],
    taken: Collection[int | None] = (),
) -> int:
    """Where this table has an input of the model or the first table whose info is `known`."""
    name, kind, is_lone = column["name"], column["kind"], len(known["columns"]) == 1
    if is_lone and reading.like and reading.text_column and reading.is_given("text_column"):
        return table.find("data.text_column", reading.text_column) or 0
    if (found := table.find("each header", None, [name])) is not None and found not in taken:
        return found
    header = known["source_table"]["columns"]
    if table.names[0] == "1" and len(table.names) == len(header) and name in header:
        return header.index(name)
    if is_lone and kind in USUAL:
        return lone_column(table, kind, taken)
    advice = "" if reading.like else " Add it there, or list it in data.ignore_columns."
    raise DataError(
        f"{table.path} lacks the column {name!r}, and has {listing(table.names)}.{advice}"
    )


def lone_column(table: Table, kind: str, taken: Collection[int | None] = ()) -> int:
    """The one column of this kind, by its usual name or else by what it holds."""
    free = [index for index in range(len(table.names)) if index not in taken]
    named = [index for index in free if table.names[index].lower() in USUAL[kind]]
    if len(fits := named or [i for i in free if len(free) == 1 or kind_of(table, i) == kind]) != 1:
        options = listing(table.names[index] for index in fits or free)
        advice = " Set data.text_column." if kind == "text" else ""
        raise DataError(f"{table.path}: the {kind} could be any of {options}.{advice}")
    return fits[0]


def _if_there(table: Table, *names: str | None) -> int | None:
    """The first of `names` that is a column's, or else the first that is a column's number."""
    wanted = [name.strip() for name in names if name]
    numbers = (int(name) - 1 for name in wanted if name.isdecimal())
    found = table.find("the column", None, wanted)
    return next((n for n in numbers if 0 <= n < len(table.names)), None) if found is None else found


def _recurs(table: Table, index: int) -> bool:
    """A few short values, each used again and again."""
    distinct = table.distinct(index).filter(table.distinct(index) != "")
    is_short = distinct.str.len_chars().sum() < 30 * len(distinct)
    return is_short and 1 < len(distinct) <= int((table.cells(index) != "").sum()) / 2
