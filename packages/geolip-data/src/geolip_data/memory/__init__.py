"""Frames, arrays and lists that are already in memory, for training and prediction."""

from geolip_data.memory.columns import is_frame, is_table_or_array
from geolip_data.memory.inputs import rows_of
from geolip_data.memory.storage import save_data, stored_data

__all__ = ["is_frame", "is_table_or_array", "rows_of", "save_data", "stored_data"]
