"""What every kind of data shares: splits, the layout of files, limits and errors."""

from geolip_data.core.layout import list_files
from geolip_data.core.limits import memory_bytes, memory_limits
from geolip_data.core.ranks import spearman

__all__ = ["list_files", "memory_bytes", "memory_limits", "spearman"]
