"""Anchors and evidence, with words in their sentences and patches on their pictures."""

import base64
import io
from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
from markupsafe import Markup
from PIL import Image

from geolip_dashboards.report.html import TEMPLATES

if TYPE_CHECKING:
    from geolip_experiments.analysis.anchors import Anchor
    from geolip_experiments.tasks import Explanation, Token

CARDS, ROWS = 24, 10
CONTEXT = 40  # characters on each side of a word
LARGEST = 256  # pixels along a picture's side

_PIECES: Any = TEMPLATES.get_template("explanations.html").module


def gallery(anchors: "Sequence[Anchor]") -> Markup:
    """The first few of each layer."""
    layers = defaultdict(list)
    for anchor in anchors:
        layers[anchor.layer].append(anchor)
    shown = [each for own in layers.values() for each in own[: max(3, CARDS // len(layers))]]
    cards = [(each, [_example(token) for token, _ in each.examples]) for each in shown]
    return _PIECES.gallery(cards, len(anchors), len(layers) > 1)


def evidence(
    explanation: "Explanation", totals: "Sequence[tuple[Token, float, list[int | None]]]"
) -> Markup:
    """`totals` has each token's whole contribution and its anchors, the greatest first."""
    scale = max((abs(total) for _, total, _ in totals), default=0) or 1
    columns = defaultdict(list)
    for token, total, _ in totals:
        if token.span or token.box:
            columns[token.column].append((token, total / scale))
    inputs = [_painted(each) for each in columns.values()]
    largest = sorted(totals, key=lambda each: -abs(each[1]))[:ROWS]
    rest = sum(total for _, total, _ in totals) - sum(total for _, total, _ in largest)
    rows = sorted(largest, key=lambda each: -each[1])
    return _PIECES.evidence(explanation, inputs, rows, rest if len(totals) > ROWS else None, scale)


def _example(token: "Token") -> dict[str, Any]:
    if token.picture is not None:
        return _picture(token.picture, [(token, 0)] if token.box else [])
    if token.text is None or token.span is None:
        return {"parts": [(token.name, 0.5)]}
    text, (start, end) = token.text, token.span
    before, after = text[max(0, start - CONTEXT) : start], text[end : end + CONTEXT]
    before = "…" + before.split(" ", 1)[-1] if start > CONTEXT else before
    after = after.rsplit(" ", 1)[0] + "…" if end + CONTEXT < len(text) else after
    return {"parts": [(before, 0), (text[start:end], 0.5), (after, 0)]}


def _painted(weighted: "list[tuple[Token, float]]") -> dict[str, Any]:
    """One column's text or picture, coloured by its tokens' weights."""
    first = weighted[0][0]
    if first.picture is not None:
        return _picture(first.picture, weighted)
    assert first.text is not None
    weights = np.zeros(len(first.text))
    for token, weight in weighted:
        weights[slice(*token.span or ())] += weight
    edges = [0, *(np.flatnonzero(np.diff(weights)) + 1), len(weights)]
    return {"parts": [(first.text[a:b], weights[a].clip(-1, 1)) for a, b in pairwise(edges)]}


def _picture(pixels: np.ndarray, weighted: "list[tuple[Token, float]]") -> dict[str, Any]:
    """Boxes are in percent of the picture: left, top, width and height."""
    channels, height, width = pixels.shape
    image = Image.fromarray(pixels[0] if channels == 1 else pixels.transpose(1, 2, 0))
    image.thumbnail((LARGEST, LARGEST))
    image.save(file := io.BytesIO(), "WEBP", quality=85, lossless=max(image.size) <= 32)
    corners = [(100 * np.array(t.box).reshape(2, 2) / (width, height), w) for t, w in weighted]
    boxes = [([*start, *end - start], weight) for (start, end), weight in corners]
    return {
        "image": base64.b64encode(file.getvalue()).decode(),
        "boxes": boxes,
        "is_tiny": width <= 32,
    }
