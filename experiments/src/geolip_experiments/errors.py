"""The two ways in which a command fails without a traceback."""

import difflib
import re
from collections.abc import Iterable
from typing import Any


class UserError(Exception):
    """A mistake in a config, a file or an argument. The message says which."""


class TrainingError(Exception):
    """Training started and gave no usable result. `result` holds what was recorded."""

    def __init__(self, message: str, result: dict[str, Any] | None = None) -> None:
        super().__init__(message)
        self.result = result or {}


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A sentence that suggests the nearest known word, or nothing."""
    nearest = difflib.get_close_matches(word.lower(), list(known), n=1)
    return f" Did you mean {nearest[0]}?" if nearest else ""


def redact(text: str) -> str:
    """Hide the password of every URI in `text`."""
    text = re.sub(r"(://[^/\s:]*:)(?!\d+/)\S+@", r"\1***@", text)  # but `:5000/` is a port
    return re.sub(r"(?i)([?&]password=)[^&\s]+", r"\1***", text)
