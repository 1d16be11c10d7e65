"""Data sources, splits, augmentation and batches for GeoLIP Lab."""

from geolip_data._builtin import NAMES as BUILT_IN
from geolip_data._corpus import load_corpus
from geolip_data._dataset import Batch, Dataset, Split
from geolip_data._decode import read_images
from geolip_data._errors import DataError
from geolip_data._images import load_images
from geolip_data._sequences import load_sequences
from geolip_data._text import load_text
from geolip_data._transforms import augment, normalize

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
