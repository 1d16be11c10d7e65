"""Pure maths: the sphere, simplices, anchors' starting points and rotary positions."""

from geolip_model.geometry.numerics import unit

__all__ = ["unit"]
