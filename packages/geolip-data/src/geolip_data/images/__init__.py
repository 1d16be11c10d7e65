"""Images from class folders, Parquet and the built-in sets."""

from geolip_data.images.decode import IMAGE_COLUMNS
from geolip_data.images.folders import images_in, is_image, list_files

__all__ = ["IMAGE_COLUMNS", "images_in", "is_image", "list_files"]
