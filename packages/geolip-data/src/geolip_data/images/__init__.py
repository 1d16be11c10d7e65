"""From files, bytes and arrays to pixels."""

from geolip_data.images.decode import images_in, is_one_image

__all__ = ["images_in", "is_one_image"]
