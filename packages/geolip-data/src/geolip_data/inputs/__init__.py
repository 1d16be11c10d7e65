"""An `Input` for each kind of column, which makes tensors of its cells."""

from geolip_data.inputs.base import Cells, Input, slots
from geolip_data.inputs.choice import INPUTS, fit_inputs, inputs_of
from geolip_data.inputs.fields import BINS
from geolip_data.portable.words import PAD, UNKNOWN, locator, whole_words

__all__ = [
    "BINS",
    "INPUTS",
    "PAD",
    "UNKNOWN",
    "Cells",
    "Input",
    "fit_inputs",
    "inputs_of",
    "locator",
    "slots",
    "whole_words",
]
