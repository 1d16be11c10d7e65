"""What a stem's positions stand for. A namer yields, for each segment, each row's tokens."""

import math
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime
from itertools import groupby, product
from pathlib import Path
from typing import Any

from geolip_data import Batch
from geolip_data.core import Span, covering, patch_grid
from geolip_data.images import Picture
from geolip_data.inputs import Cells, locator, whole_words
from geolip_experiments.tasks._evidence import Token

Segments = Iterator[list[list[Token]]]


def _words(stem: Any, source: Any, batch: Batch, cells: Cells) -> Segments:
    locate = locator(source.info)

    def shared(spans: list[Span]) -> Iterable[Span]:
        scale = max(len(spans), stem.length)
        groups = groupby(enumerate(spans), lambda each: each[0] * stem.length // scale)
        return (covering(span for _, span in group) for _, group in groups)

    for column in stem.columns:
        yield [in_text(column, text, shared(locate(text))) for text in cells[column]]


def _encoded_words(stem: Any, source: Any, batch: Batch, cells: Cells) -> Segments:
    settings = source.info["max_length"], source.layers
    for column in stem.columns:
        yield [in_text(column, t, source.encoder.text_spans(t, *settings)) for t in cells[column]]


def in_text(column: str, text: str, spans: Iterable[Span]) -> list[Token]:
    nothing = "(whole text)" if text.strip() else f"{column} = (missing)"
    return [
        Token(text[start:end] or nothing, column, text, (start, end) if end else None)
        for start, end in whole_words(text, spans)
    ]


def _patches(stem: Any, source: Any, batch: Batch, cells: Cells) -> Segments:
    side = stem.conv.config.patch if hasattr(stem.conv, "config") else max(source.info["shape"])
    for column in stem.columns:
        yield _in_pictures(source, column, cells, (side, side), stem.has_class_token)


def _encoded_patches(stem: Any, source: Any, batch: Batch, cells: Cells) -> Segments:
    _, height, width = source.info["shape"]
    for column, slot in zip(stem.columns, stem.slots, strict=True):
        rows, columns = patch_grid(count := batch[f"states{slot}"].shape[1], height, width)
        sides = height / rows, width / columns
        yield _in_pictures(source, column, cells, sides, count - rows * columns)


def _in_pictures(
    source: Any, column: str, cells: Cells, sides: tuple[float, float], others: int
) -> list[list[Token]]:
    """The `others`, such as a class token, come before the patches."""
    down, across = (
        [
            (round(n * side), min(size, round((n + 1) * side)))
            for n in range(math.ceil(size / side - 1e-6))
        ]
        for size, side in zip(source.info["shape"][1:], sides, strict=True)
    )
    places: list[tuple[str, Any]] = [("(whole image)", None)] * others
    for (y, (top, bottom)), (x, (left, right)) in product(enumerate(down, 1), enumerate(across, 1)):
        places.append((f"row {y}, column {x}", (left, top, right, bottom)))
    pictures = zip(cells[column], source.decoded(cells[column]), strict=True)
    return [
        [
            Token(
                name,
                column,
                picture=picture,
                box=box,
                source=str(cell) if isinstance(cell, Picture) else None,
            )
            for name, box in places
        ]
        for cell, picture in pictures
    ]


def _steps(stem: Any, source: Any, batch: Batch, cells: Cells) -> Segments:
    for column, slot in zip(stem.columns, stem.slots, strict=True):
        lengths = batch[f"length{slot}"].tolist()
        yield [[Token(f"step {n + 1}", column) for n in range(length)] for length in lengths]


def _fields(stem: Any, source: Any, batch: Batch, cells: Cells) -> Segments:
    kinds = {column["name"]: column["kind"] for column in source.info["columns"]}
    features = sorted(source.info["features"], key=lambda feature: "mean" not in feature)
    columns = ([_field(f, kinds[f["name"]], cell) for cell in cells[f["name"]]] for f in features)
    yield [list(row) for row in zip(*columns, strict=True)]


def _field(feature: dict[str, Any], kind: str, cell: Any) -> Token:
    name, part = feature["name"], feature.get("part", "time")
    value = as_text(kind, cell, part) or "(missing)"
    return Token(f"{name} = {value}" if part == "time" else f"{name} ({part}) = {value}", name)


def as_text(kind: str, cell: Any, part: str = "time") -> str:
    """A cell as a person would write it, or one `part` of a date. A gap is empty."""
    if kind == "image":
        return Path(str(cell or "")).name
    if kind == "vector":
        return f"{len(cell)} steps"
    if isinstance(cell, str):
        return cell
    if math.isnan(cell):
        return ""
    if kind == "date":
        forms = {"time": "%Y-%m-%d", "weekday": "%A", "hour": "%H:00", "day": "%d", "month": "%B"}
        return format(datetime.fromtimestamp(cell, UTC), forms[part])
    return str(bool(cell)).lower() if kind == "boolean" else f"{cell:.7g}"


NAMERS: dict[str, Callable[[Any, Any, Batch, Cells], Segments]] = {
    "pixels": _patches,
    "image states": _encoded_patches,
    "tokens": _words,
    "text states": _encoded_words,
    "vectors": _steps,
    "fields": _fields,
}
