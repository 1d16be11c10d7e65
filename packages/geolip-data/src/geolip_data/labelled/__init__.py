"""The one way from labelled files to the rows of each split, for every kind of input."""

from geolip_data.core.labels import NO_NUMBER, fold, is_number
from geolip_data.core.layout import find_texts
from geolip_data.core.selection import select, truth
from geolip_data.labelled.columns import LABEL_NAMES, TEXT_NAMES, is_prose
from geolip_data.labelled.gathering import gather
from geolip_data.labelled.parts import (
    Part,
    label_column,
    other_columns,
    read_new_table,
    read_tables,
)

__all__ = [
    "LABEL_NAMES",
    "NO_NUMBER",
    "TEXT_NAMES",
    "Part",
    "find_texts",
    "fold",
    "gather",
    "is_number",
    "is_prose",
    "label_column",
    "other_columns",
    "read_new_table",
    "read_tables",
    "select",
    "truth",
]
