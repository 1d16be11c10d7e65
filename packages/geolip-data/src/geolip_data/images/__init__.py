"""Images from class folders, Parquet, arrays and the built-in sets."""

from geolip_data.core.layout import list_files
from geolip_data.images.decode import IMAGE_COLUMNS
from geolip_data.images.folders import images_in, is_image
from geolip_data.images.loading import holds_images

__all__ = ["IMAGE_COLUMNS", "holds_images", "images_in", "is_image", "list_files"]
