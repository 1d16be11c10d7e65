"""The geometric layer, and the modules that it is made of."""

from geolip_model.layers.alignment import RunningAlignment
from geolip_model.layers.attention import SelfAttention

__all__ = ["RunningAlignment", "SelfAttention"]
