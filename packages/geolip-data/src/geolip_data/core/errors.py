"""The error for a user's mistake, and wording that messages share."""

from collections.abc import Iterable


class DataError(ValueError):
    """Data or a data setting cannot be used. The message names the file, row or setting."""


def listing(names: Iterable[object], most: int = 10) -> str:
    shown = [repr(str(name)) for name in names]
    rest = f" and {len(shown) - most:,} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + rest
