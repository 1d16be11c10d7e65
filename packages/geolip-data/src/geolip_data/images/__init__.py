"""Images from class folders, Parquet, arrays and the built-in sets."""

from geolip_data.images.decode import is_one_image
from geolip_data.images.folders import images_in, is_image
from geolip_data.images.loading import holds_images
from geolip_data.images.metadata import is_metadata

__all__ = ["holds_images", "images_in", "is_image", "is_metadata", "is_one_image"]
