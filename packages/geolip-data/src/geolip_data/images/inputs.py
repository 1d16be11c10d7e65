"""Images as users give them: in lists, arrays and folders."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from geolip_data.core.errors import DataError
from geolip_data.core.layout import IMAGE_SUFFIXES, is_image, list_files
from geolip_data.portable.pixels import Frame, decode


def read_images(
    inputs: Sequence[Any], shape: Sequence[int], first: int = 0, white: int | None = None
) -> Tensor:
    """Paths, files' bytes, PIL images or arrays as uint8 (N, C, H, W), for `shape` (C, H, W).

    An array is (H, W), (H, W, C) or (C, H, W), of integers from 0 to 255 or floats from 0 to 1.
    `white` is the 16-bit value that becomes 255. Messages number the inputs from `first`.
    """
    if isinstance(inputs, np.ndarray | Tensor):
        is_single = inputs.ndim < 4 and tuple(inputs.shape[1:]) != tuple(shape[1:])
    else:
        is_single = isinstance(inputs, str | bytes) or not isinstance(inputs, Iterable)
    if is_single:
        raise DataError("Expected a list of images. Put a single image in a list.")
    pixels = np.empty((len(inputs), *shape), dtype=np.uint8)
    for number, item in enumerate(inputs):
        pixels[number] = decode(f"input {first + number}", item, Frame(shape, white))
    return torch.from_numpy(pixels)


def images_in(folder: Path) -> list[Path]:
    """The image files in a folder and its subfolders, sorted."""
    if images := [folder / name for name in list_files(folder) if is_image(name)]:
        return images
    raise DataError(f"{folder} holds no image files ({', '.join(IMAGE_SUFFIXES)}).")


def is_one_image(item: Any, shape: Sequence[int]) -> bool:
    """Whether `item` is an image, and not a batch of them, to a model of `shape` (C, H, W)."""
    from PIL.Image import Image

    if not isinstance(item, np.ndarray | Tensor):
        return isinstance(item, Image)
    if item.ndim != 3:  # a matrix of another size may be flattened images
        return tuple(item.shape) == tuple(shape[1:])
    first, last = item.shape[0] in (1, 3, 4), item.shape[2] in (1, 3, 4)
    if shape[0] == 1:  # (3, H, W) is three grey images
        return last and tuple(item.shape[1:]) != tuple(shape[1:])
    return first or last
