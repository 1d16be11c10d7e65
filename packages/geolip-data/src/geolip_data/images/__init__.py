"""From files, bytes and arrays to pixels."""

from geolip_data.images.inputs import images_in, is_one_image
from geolip_data.images.survey import Picture

__all__ = ["Picture", "images_in", "is_one_image"]
