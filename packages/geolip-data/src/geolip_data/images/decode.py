"""From files, bytes and arrays to pixels of one shape, for training and prediction alike."""

import io
import os
import struct
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from geolip_data.core.errors import DataError
from geolip_data.core.limits import memory_bytes
from geolip_data.sequences.arrays import to_numpy

if TYPE_CHECKING:
    from PIL.Image import Image

# Pillow knows more, but hands some of them to outside programs.
FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
IMAGE_COLUMNS = ("image", "img")  # of a table that holds encoded images
GREY_MODES = {"1", "L", "LA", "I", "I;16", "I;16B", "I;16L", "F"}
WHITE = 2**16 - 1
DAMAGE = (OSError, ValueError, TypeError, SyntaxError, EOFError, IndexError, struct.error)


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
        name = os.fspath(item) if isinstance(item, str | os.PathLike) else f"input {first + number}"
        pixels[number], _ = decode(name, item, shape, white)
    return torch.from_numpy(pixels)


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


def decode(
    name: str, item: Any, shape: Sequence[int], white: int | None = None
) -> tuple[np.ndarray, bool]:
    """An image as uint8 (C, H, W), and whether it had to be resized."""
    from PIL import Image, ImageOps

    channels, height, width = shape
    with _opened(name, item, shape, white) as image:
        if getattr(image, "is_animated", False) and image.format != "MPO":  # phones' JPEGs
            raise ValueError("it has several frames")
        ImageOps.exif_transpose(image, in_place=True)
        image = _convert(image, "L" if channels == 1 else "RGB", white)
        if resized := image.size != (width, height):
            image = image.resize((width, height), Image.Resampling.BICUBIC, reducing_gap=1.0)
        values = np.frombuffer(image.tobytes(), dtype=np.uint8)
    return values.reshape(height, width, channels).transpose(2, 0, 1), resized


def native_shape(name: str, item: Any) -> tuple[int, int, int]:
    """An image's upright (C, H, W), where C is 1 for grey and 3 for all else."""
    from PIL import ExifTags

    with _opened(name, item, (), WHITE) as image:
        width, height = image.size
        # Pillow gives a TIFF's size upright already.
        if image.format != "TIFF" and image.getexif().get(ExifTags.Base.Orientation, 1) > 4:
            width, height = height, width
        return 1 if image.mode in GREY_MODES else 3, height, width


def brightest(name: str, item: Any) -> int | None:
    """The largest value of a 16-bit image, and None for any other."""
    if isinstance(item, np.ndarray):
        return int(item.max()) if is_sixteen_bit(item) else None
    with _opened(name, item, (), WHITE) as image:
        return int(np.asarray(image).max()) if is_sixteen_bit(image) else None


def is_sixteen_bit(image: Any) -> bool:
    if isinstance(image, np.ndarray):
        return image.dtype.kind == "u" and image.dtype.itemsize == 2
    return image.mode.startswith("I;16") or (image.mode == "I" and image.format in ("PNG", "PPM"))


@contextmanager
def _opened(name: str, item: Any, shape: Sequence[int], white: int | None) -> Iterator["Image"]:
    """An image that is ours to change. Any failure to read it, in the block too, names it."""
    from PIL import Image

    try:
        if isinstance(item, bytes | bytearray | str | os.PathLike):
            # Given a path, Pillow maps the file into memory and scrambles a rotated TIFF.
            with (
                io.BytesIO(item)
                if isinstance(item, bytes | bytearray)
                else Path(item).open("rb") as file,
                warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning),
                Image.open(file, formats=FORMATS) as image,
            ):
                # Decoding holds up to three copies, of four bytes a pixel.
                if (pixels := image.width * image.height) > 1e7 and 16 * pixels > memory_bytes():
                    raise ValueError(
                        f"its {pixels:,} pixels are over this machine's limit of "
                        f"{memory_bytes() // 16:,}"
                    )
                yield image
        elif isinstance(item, Image.Image):
            item.load()
            yield item.copy()
        else:
            array = to_numpy(item) if isinstance(item, Tensor) else np.asarray(item)
            yield Image.fromarray(to_uint8(_channels_last(array, tuple(shape)), white))
    except Image.UnidentifiedImageError as error:
        raise DataError(f"{name} is not an image ({', '.join(FORMATS)}), or is damaged.") from error
    except (*DAMAGE, Image.DecompressionBombError) as error:
        reason = getattr(error, "strerror", None) or error
        raise DataError(f"{name} cannot be read as an image: {reason}.") from error


def _convert(image: "Image", mode: str, white: int | None) -> "Image":
    from PIL import Image

    if image.mode.startswith(("I", "F")):  # Pillow's own conversion clips these at 255
        values = np.asarray(image)
        values = values.astype(np.uint16) if is_sixteen_bit(image) else values
        image = Image.fromarray(to_uint8(values, white or WHITE))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == mode else image.convert(mode)


def _channels_last(array: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    if array.ndim == 2 and array.size:
        return array
    is_row = array.ndim == 1
    if array.ndim != 3 or not array.size or not {array.shape[0], array.shape[2]} & {1, 3, 4}:
        raise ValueError(
            f"its shape is {array.shape}, not (H, W), (H, W, C) or (C, H, W) with C of 1, 3 or 4"
            + (". Reshape flattened images, and put a single one in a list" if is_row else "")
        )
    first, last = array.shape[0] in (1, 3, 4), array.shape[2] in (1, 3, 4)
    if first and last:
        first, last = array.shape[1:] == shape[1:], array.shape[:2] == shape[1:]
        if first == last:
            raise ValueError(f"in the shape {array.shape}, channels could be first or last")
    array = array.transpose(1, 2, 0) if first else array
    return array[:, :, 0] if array.shape[2] == 1 else array


def to_uint8(array: np.ndarray, white: int | None = None) -> np.ndarray:
    """Pixels from 0 to 255, by one scale for the whole array. A ValueError if it is unclear."""
    if array.dtype == np.uint8:
        return array
    if array.dtype.kind not in "biuf":
        raise ValueError(f"it holds {array.dtype}, not numbers")
    low, high = array.min(), array.max()
    if array.dtype.kind in "bf":
        scale = 255.0 if low >= 0 and high <= 1 else None
    elif is_sixteen_bit(array):  # up to 255, it may be widened 8-bit or very dark
        scale = 255 / (white or WHITE) if white or high > 255 or high == 0 else None
    else:
        scale = 1.0 if low >= 0 and high <= 255 and high != 1 else None  # 1 may be white
    if scale is None:
        raise ValueError(
            f"{array.dtype} values from {low:g} to {high:g} leave the scale unclear; "
            "give uint8 from 0 to 255, or floats from 0 to 1"
        )
    pixels, step = np.empty(array.shape, dtype=np.uint8), max(1, 2**20 // array[0].size)
    for start in range(0, len(array), step):  # a float64 copy of a whole data set may not fit
        part = slice(start, start + step)
        pixels[part] = np.rint(array[part].astype(np.float64) * scale).clip(0, 255)
    return pixels
