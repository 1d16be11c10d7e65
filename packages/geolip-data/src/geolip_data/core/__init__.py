"""What every kind of data shares: splits, the layout of files, limits and errors."""

from geolip_data.core.files import read_text
from geolip_data.core.folds import cut_folds
from geolip_data.core.hub import is_on_hub
from geolip_data.core.layout import existing, list_files
from geolip_data.core.limits import memory_bytes, memory_limits
from geolip_data.core.ranks import spearman
from geolip_data.core.reading import Reading

__all__ = [
    "Reading",
    "cut_folds",
    "existing",
    "is_on_hub",
    "list_files",
    "memory_bytes",
    "memory_limits",
    "read_text",
    "spearman",
]
