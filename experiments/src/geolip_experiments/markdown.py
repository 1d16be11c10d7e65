"""Markdown in which users' text stays text."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from geolip_experiments.errors import redact

LONGEST = 160  # characters in a span


def code(value: Any) -> str:
    """As a short span that Markdown shows letter for letter."""
    text = f"{value:.4g}" if isinstance(value, float) else " ".join(redact(str(value)).splitlines())
    text = text if len(text) <= LONGEST else text[:LONGEST] + "…"
    fence = _fence(text, 1)
    return f"{fence} {text} {fence}" if "`" in text or not text else f"`{text}`"


def plain(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>!])", r"\\\1", redact(text))


def block(language: str, text: str) -> str:
    return f"{(fence := _fence(text, 3))}{language}\n{text}\n{fence}"


def table(header: Sequence[str], rows: Iterable[Iterable[str]]) -> str:
    """MLflow's UI leaves no space between columns, so each cell brings its own."""
    cells = ([cell.replace("|", r"\|") for cell in row] for row in (header, *rows))
    first, *rest = (f"| {'&emsp; | '.join(row)} |" for row in cells)
    return "\n".join([first, "| :-- " * len(header) + "|", *rest])


def _fence(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])
