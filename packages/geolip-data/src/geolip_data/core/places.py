"""Where in a text or an image a model's position lies."""

from collections.abc import Iterable

Span = tuple[int, int]  # the first character, and the one after the last


def covering(spans: Iterable[Span]) -> Span:
    """The shortest span that holds all of these, leaving out the empty ones."""
    real = [(start, end) for start, end in spans if end > start] or [(0, 0)]
    return min(start for start, _ in real), max(end for _, end in real)


def patch_grid(tokens: int, height: int, width: int) -> tuple[int, int]:
    """The rows and columns of the finest grid of square patches that has at most so many. An
    encoder's other tokens, such as its class token, come before them."""
    grids = ((height // side or 1, width // side or 1) for side in range(1, max(height, width) + 1))
    return next((rows, columns) for rows, columns in grids if rows * columns <= tokens)
