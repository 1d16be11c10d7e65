"""The error for a user's mistake, and wording that messages share."""

from collections.abc import Iterable, Sequence


class DataError(ValueError):
    """Data or a data setting cannot be used. The message names the file, row or setting."""


def listing(names: Iterable[object], most: int = 10) -> str:
    shown = [repr(str(name)) for name in names]
    rest = f" and {len(shown) - most:,} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + rest


def first_of(names: Sequence[object]) -> str:
    return f"{names[0]} and {len(names) - 1} more" if len(names) > 1 else str(names[0])
