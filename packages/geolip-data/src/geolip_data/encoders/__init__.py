"""Frozen pretrained encoders, and the cache of what they make of a data set."""

from geolip_data.encoders.cache import padded
from geolip_data.encoders.files import EncoderFiles, downloaded
from geolip_data.encoders.frozen import FrozenEncoder
from geolip_data.encoders.loading import encode_images, load_encoded_text

__all__ = [
    "EncoderFiles",
    "FrozenEncoder",
    "downloaded",
    "encode_images",
    "load_encoded_text",
    "padded",
]
