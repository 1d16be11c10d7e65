"""Data sources, splits, augmentation and batches for GeoLIP Lab."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from geolip_data._api import *  # noqa: F403
else:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module("geolip_data._api"), name)


__all__ = [
    "BUILT_IN",
    "Batch",
    "DataError",
    "Dataset",
    "Split",
    "augment",
    "load_corpus",
    "load_images",
    "load_sequences",
    "load_text",
    "normalize",
    "read_images",
]
