"""What an explanation is made of."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from torch import Tensor

from geolip_model.analysis import LayerCall


class Token(NamedTuple):
    """What one of a model's positions stands for."""

    name: str
    """A word, a patch's place, or a field with its value."""
    column: str | None = None
    text: str | None = None
    """The text around it, of which it is the characters in `span`."""
    span: tuple[int, int] | None = None
    picture: np.ndarray | None = None
    """The (C, H, W) image as the model saw it, of which it is the pixels in `box`."""
    box: tuple[int, int, int, int] | None = None
    """Left, top, right and bottom."""
    source: str | None = None
    """The name of the picture."""


class Evidence(NamedTuple):
    """What one anchor added to an output, by meeting one token."""

    anchor: int | None
    """None for a linear model beside the read-out."""
    token: Token
    contribution: float


class Explanation(NamedTuple):
    """One `output` of a network, which is the `bias` plus the contributions of all `evidence`."""

    label: str | None
    """The class or label whose logit it is, or None for a predicted number."""
    output: float
    bias: float
    evidence: list[Evidence]


def evidence_of(
    seen: LayerCall, row: int, tokens: Sequence[Token], weights: Tensor
) -> list[Evidence]:
    """That of one row of a read-out's call, whose features a head multiplies by `weights`."""
    terms = (seen.output[row].double() * weights).tolist()
    pairs = enumerate(zip(seen.state["token"][row].tolist(), terms, strict=True))
    return [Evidence(anchor, tokens[place], term) for anchor, (place, term) in pairs if term]
