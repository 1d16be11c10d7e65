"""Which labels are the same class, and whether labels are classes at all."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable

from geolip_data.core.errors import DataError

NO_LABEL = {"NA", "N/A", "#N/A", "NaN", "nan", "NULL", "null"}  # as R, Excel and pandas write it
NO_NUMBER = {"", "na", "n/a", "#n/a", "nan", "null", "none", "-", "nd", "?", "."}
FEW = 20  # whole numbers that need no reason to be classes


def tidy(name: object) -> str:
    """Names that look the same are one class."""
    return unicodedata.normalize("NFC", str(name)).strip()


def fold(text: str) -> str:
    """What is left of a text without letter case, width and runs of spaces."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def in_order(names: Iterable[str]) -> list[str]:
    """The distinct names, with numbers by value."""
    return sorted(set(names), key=lambda name: (name.isdecimal() and len(name), name))


def is_number(cell: str) -> bool:
    return bool(re.fullmatch(r"[-+−]?[\d.,]*\d([eE][-+]?\d+)?", cell))


def spellings(
    counts: Counter[str], known: Collection[str], kept: Collection[str]
) -> dict[str, str]:
    """Each label's class. Labels that fold alike, a full stop aside, take the spelling of a
    `known` class, or else their commonest. Those that are known or `kept` stay as they are."""
    usual = {fold(name).rstrip("."): name for name in known}
    exact = {*known, *kept}
    return {
        label: label if label in exact else usual.setdefault(fold(label).rstrip("."), label)
        for label, _ in counts.most_common()
    }


def choose_target(counts: Counter[str], where: str) -> tuple[str, list[str]]:
    """`class` or `number`, and notes. `where` is the first label with a fraction, or the file."""
    values: Counter[float] = Counter()
    counts = Counter({label: n for label, n in counts.items() if label.lower() not in NO_NUMBER})
    for written, count in counts.items():
        label = written.strip("%$€£ ")  # which reading them as numbers then refuses by name
        if re.fullmatch(r"[-+−]?(\d+[.,]?\d*|\.\d+)([eE][-+]?\d{1,2})?", label):
            values[float(label.replace(",", ".").replace("−", "-"))] += count
    if len(values) < 3 or values.total() < 0.9 * counts.total():
        return "class", []
    low, high, rows, kinds = min(values), max(values), values.total(), len(values)
    seen = f"{kinds:,} different numbers from {low:g} to {high:g}"
    as_class = "class", [f"The labels, {seen}, are read as classes. See data.target=number."]
    as_number = "number", [f"Regression, as the labels are {seen}. See data.target=class."]
    if not all(value.is_integer() for value in values):
        if kinds > FEW / 2 or kinds > rows / 2:
            return as_number
    elif kinds <= FEW or (low in (-1, 0, 1) and kinds > 0.95 * (high - low)):
        return as_class
    elif kinds > 0.9 * rows:  # the caller refuses what may be an identifier
        return "class", []
    elif rows < 5 * kinds:
        return as_number
    elif kinds < 0.3 * (high - low):  # codes
        return as_class
    raise DataError(
        f"{where}: the labels are {seen}, which could be classes or measurements. Set "
        "data.target=class or data.target=number."
    )
