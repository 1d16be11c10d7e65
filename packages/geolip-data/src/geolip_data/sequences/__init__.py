"""Sequences of feature vectors, from arrays."""

from geolip_data.sequences.arrays import (
    SUFFIXES,
    check_sequence,
    outline,
    pad,
    read_arrays,
    sequences_in,
)
from geolip_data.sequences.loading import load_sequences

__all__ = [
    "SUFFIXES",
    "check_sequence",
    "load_sequences",
    "outline",
    "pad",
    "read_arrays",
    "sequences_in",
]
