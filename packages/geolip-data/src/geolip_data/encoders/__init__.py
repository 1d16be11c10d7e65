"""Frozen pretrained encoders, and the cache of what they make of a data set."""

from geolip_data.encoders.files import EncoderFiles, downloaded, without_paths
from geolip_data.encoders.frozen import FrozenEncoder
from geolip_data.encoders.top import TopLayers

__all__ = ["EncoderFiles", "FrozenEncoder", "TopLayers", "downloaded", "without_paths"]
