"""The one way from labelled files to the rows of each split, for every kind of input."""

from geolip_data.labelled.columns import LABEL_NAMES, TEXT_NAMES

__all__ = ["LABEL_NAMES", "TEXT_NAMES"]
