"""Frozen pretrained encoders, and the cache of what they make of a data set."""

from geolip_data.encoders.files import EncoderFiles, downloaded
from geolip_data.encoders.frozen import FrozenEncoder
from geolip_data.encoders.top import TopLayers

__all__ = ["EncoderFiles", "FrozenEncoder", "TopLayers", "downloaded"]
