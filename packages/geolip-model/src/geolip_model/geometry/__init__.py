"""Pure maths: the sphere, simplices, anchors' starting points and rotary positions."""

from geolip_model.geometry.numerics import unit
from geolip_model.geometry.simplex import draw_pentachora, volume_cv

__all__ = ["draw_pentachora", "unit", "volume_cv"]
