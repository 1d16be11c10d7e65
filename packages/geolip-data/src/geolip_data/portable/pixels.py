"""From files, bytes and arrays to pixels of one shape, for training and prediction alike."""

import io
import os
import re
import struct
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from geolip_data.core.errors import DataError
from geolip_data.core.limits import memory_bytes
from geolip_data.core.vectors import is_tensor, to_numpy

if TYPE_CHECKING:
    from PIL.Image import Image

# Pillow knows more, but hands some of them to outside programs.
FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
IMAGE_COLUMNS = ("image", "img")  # of a table that holds encoded images
WHITE = 2**16 - 1
DAMAGE = (OSError, ValueError, TypeError, SyntaxError, EOFError, IndexError, struct.error)


class Frame(NamedTuple):
    """How every image of a model becomes pixels."""

    shape: Sequence[int]
    """(C, H, W), where C is 1 for grey, 3 for colour, and 4 for colour and opacity."""
    white: int | None = None
    """The 16-bit value that becomes 255."""
    fit: str = "pad"
    """What is done with another ratio of the sides: `pad`, `crop` or `stretch`."""
    ground: int | None = None
    """The grey behind clear pixels. The default is black or white, whichever shows the rest."""
    colour_bits: int = 16
    """How many are read of a colour file that has 16."""

    @classmethod
    def of(cls, info: Mapping[str, Any]) -> "Frame":
        return cls(**{key: info[key] for key in cls._fields if key in info})


def decoded(items: Iterable[Any], info: Mapping[str, Any], first: int) -> Iterator[np.ndarray]:
    """A model's inputs, which messages number from `first`. A gap is a black image."""
    frame, black = Frame.of(info), np.zeros(info["shape"], np.uint8)
    for number, item in enumerate(items, first):
        yield black if item is None else decode(f"input {number}", item, frame)


def decode(name: str, item: Any, frame: Frame) -> np.ndarray:
    """An image as uint8 (C, H, W)."""
    from PIL import Image

    channels, height, width = frame.shape
    pixels = native(name, item, frame)
    if pixels.shape == (height, width, channels) and channels < 4 and pixels.dtype == np.uint8:
        return pixels.transpose(2, 0, 1)
    pixels = to_uint8(pixels, frame.white or WHITE)
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    opacity = image.getchannel("A") if image.mode == "RGBA" else Image.new("L", image.size, 255)
    if image.mode == "RGBA":
        is_bright = np.average(pixels[..., :3].mean(2) - 128, weights=pixels[..., 3] + 1e-9) > 0
        is_dark = not (is_bright and pixels[..., 3].any())
        grey = 255 * is_dark if frame.ground is None else frame.ground
        image = Image.alpha_composite(Image.new("RGBA", image.size, (grey, grey, grey, 255)), image)
    layers = [image.convert("L" if channels == 1 else "RGB"), opacity][: 1 + (channels == 4)]
    fitted = [np.asarray(_fitted(layer, width, height, frame.fit)) for layer in layers]
    return np.dstack(fitted).transpose(2, 0, 1)


def _fitted(image: "Image", width: int, height: int, fit: str) -> "Image":
    from PIL import Image, ImageOps

    if fit == "crop" and image.width * height != image.height * width:
        return ImageOps.fit(image, (width, height))
    size, scale = (width, height), min(width / image.width, height / image.height)
    if fit == "pad":
        size = max(1, round(scale * image.width)), max(1, round(scale * image.height))
    padded, corner = Image.new(image.mode, (width, height)), (width - size[0], height - size[1])
    small = image.resize(size, Image.Resampling.BICUBIC, reducing_gap=1.0)
    padded.paste(small, (corner[0] // 2, corner[1] // 2))
    return padded


def native(name: str, item: Any, frame: Frame | None = None) -> np.ndarray:
    """An image upright and at its own size: (H, W, C) of uint8 or uint16, with C of 1, 3 or 4."""
    from PIL import Image

    name = os.fspath(item) if isinstance(item, str | os.PathLike) else name
    frame = frame or Frame((), WHITE)
    try:
        if isinstance(item, Image.Image):
            item.load()
            return _upright(item.copy())
        if not isinstance(item, bytes | bytearray | str | os.PathLike):
            array = to_numpy(item) if is_tensor(item) else np.asarray(item)
            array = np.atleast_3d(_channels_last(array, tuple(frame.shape)))
            return array if is_sixteen_bit(array) and frame.white else to_uint8(array)
        # Given a path, Pillow maps the file into memory and scrambles a rotated TIFF.
        content = item if isinstance(item, bytes | bytearray) else Path(item).read_bytes()
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            return _from_file(content, frame.colour_bits)
    except Image.UnidentifiedImageError as error:
        raise DataError(f"{name} is not an image ({', '.join(FORMATS)}), or is damaged.") from error
    except (*DAMAGE, Image.DecompressionBombError) as error:
        reason = getattr(error, "strerror", None) or error
        raise DataError(f"{name} cannot be read as an image: {reason}.") from error


def is_sixteen_bit(image: Any) -> bool:
    if isinstance(image, np.ndarray):
        return image.dtype.kind == "u" and image.dtype.itemsize == 2
    return image.mode.startswith("I;16") or (image.mode == "I" and image.format in ("PNG", "PPM"))


def _from_file(content: bytes | bytearray, colour_bits: int) -> np.ndarray:
    from PIL import Image

    image = Image.open(io.BytesIO(content), formats=FORMATS)
    # Decoding holds up to three copies, of four bytes a pixel.
    pixels = image.width * image.height
    if pixels > 1e7 and 16 * pixels > memory_bytes():
        raise ValueError(
            f"its {pixels:,} pixels are over this machine's limit of {memory_bytes() // 16:,}"
        )
    if getattr(image, "is_animated", False) and image.format != "MPO":  # phones' JPEGs
        raise ValueError("it has several frames")
    layouts = [tile.args if isinstance(tile.args, tuple) else (tile.args,) for tile in image.tile]
    if colour_bits < 16 or not layouts or not re.fullmatch("RGBA?;16[BLN]", str(layouts[0][0])):
        return _upright(image)
    # Pillow keeps the upper byte of each value. Told the opposite byte order, it keeps the lower.
    lower, mode = Image.open(io.BytesIO(content), formats=FORMATS), str(layouts[0][0])
    swapped = mode[:-1] + ("L" if mode.endswith("B") else "B")
    tiles = zip(lower.tile, layouts, strict=True)
    lower.tile = [tile._replace(args=(swapped, *rest)) for tile, (_, *rest) in tiles]
    return _upright(image).astype(np.uint16)[..., :3] << 8 | _upright(lower)[..., :3]


def _upright(image: "Image") -> np.ndarray:
    from PIL import ImageOps

    is_deep = is_sixteen_bit(image)
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode.startswith(("I", "F")):  # Pillow's own conversion clips these at 255
        values = np.asarray(image)[..., None]
        return values.astype(np.uint16) if is_deep else to_uint8(values)
    clear = np.asarray(image.convert("RGBA")) if image.has_transparency_data else None
    if clear is not None and clear[..., 3].min() < 255:
        return clear
    plain = image.convert("L" if image.mode in ("1", "L", "LA") else "RGB")
    return np.atleast_3d(np.asarray(plain))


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
