"""The geometric layer, and the modules that it is made of."""

from geolip_model.layers.alignment import RunningAlignment
from geolip_model.layers.attention import SelfAttention
from geolip_model.layers.parts import Parts
from geolip_model.layers.readout import ReadoutLayer

__all__ = ["Parts", "ReadoutLayer", "RunningAlignment", "SelfAttention"]
