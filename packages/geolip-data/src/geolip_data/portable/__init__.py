"""From raw input to arrays, and from outputs to answers, without torch or polars.

The lab uses this code, and an ONNX export carries a copy of it, so the two read input alike.
"""

from geolip_data.portable.cells import Notation, as_cell, cells_of, lone_kind, read_rows
from geolip_data.portable.fields import unfamiliar
from geolip_data.portable.ngrams import TfIdf
from geolip_data.portable.predictions import answered, answers, as_labels, with_interval
from geolip_data.portable.runtime import FORMAT as ONNX_FORMAT
from geolip_data.portable.runtime import Model as OnnxModel
from geolip_data.portable.runtime import encoder_file

__all__ = [
    "ONNX_FORMAT",
    "Notation",
    "OnnxModel",
    "TfIdf",
    "answered",
    "answers",
    "as_cell",
    "as_labels",
    "cells_of",
    "encoder_file",
    "lone_kind",
    "read_rows",
    "unfamiliar",
    "with_interval",
]
