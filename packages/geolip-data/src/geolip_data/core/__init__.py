"""What every kind of data shares: rows, splits, the layout of files, limits and errors."""

from geolip_data.core.errors import listing
from geolip_data.core.files import read_text
from geolip_data.core.history import Assignments, History
from geolip_data.core.hub import is_on_hub
from geolip_data.core.layout import TABLE_SUFFIXES, existing, is_image, list_files
from geolip_data.core.limits import memory_bytes, memory_limits
from geolip_data.core.names import fold, in_order
from geolip_data.core.places import Span, covering, patch_grid
from geolip_data.core.rows import SPLITS, objects
from geolip_data.core.splitting import Fold, SplitRule
from geolip_data.core.vectors import padded

__all__ = [
    "SPLITS",
    "TABLE_SUFFIXES",
    "Assignments",
    "Fold",
    "History",
    "Span",
    "SplitRule",
    "covering",
    "existing",
    "fold",
    "in_order",
    "is_image",
    "is_on_hub",
    "list_files",
    "listing",
    "memory_bytes",
    "memory_limits",
    "objects",
    "padded",
    "patch_grid",
    "read_text",
]
