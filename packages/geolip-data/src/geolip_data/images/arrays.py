"""Images as the `features` of .npz or .safetensors files, beside their `labels`."""

from pathlib import Path

import numpy as np

from geolip_data.core.errors import DataError
from geolip_data.core.reading import Reading
from geolip_data.core.source import Source
from geolip_data.images.decode import is_sixteen_bit, to_uint8
from geolip_data.labelled.gathering import gather
from geolip_data.sequences.arrays import outline, read_arrays, unpad
from geolip_data.sequences.files import as_part, find_arrays, labels_of


def read_image_arrays(source: Path, reading: Reading) -> Source:
    paths, notes = find_arrays(source, reading)
    parts = []
    for split, path in paths:
        _check(path, outline(path))
        arrays = read_arrays(path, reading)
        parts.append(as_part(split, path, arrays, _images(path, arrays, reading)))
    return gather(source, parts, reading, notes)


def _check(path: Path, arrays: dict[str, np.ndarray]) -> None:
    features = arrays["features"]
    if features.ndim not in (3, 4) or not features.size:
        raise DataError(
            f"{path}: features has the shape {features.shape}, not (N, H, W), (N, H, W, C) or "
            "(N, C, H, W)."
        )
    labels_of(path, arrays)


def _images(path: Path, arrays: dict[str, np.ndarray], reading: Reading) -> list[np.ndarray]:
    pixels = arrays["features"]
    scaled_later = reading.reader > 1 and (reading.like is None or "white" in reading.like)
    try:
        pixels = pixels if scaled_later and is_sixteen_bit(pixels) else to_uint8(pixels)
    except ValueError as error:
        raise DataError(f"{path} cannot be read as images: {error}.") from error
    # Grey images that differ only in height are saved as sequences are, with `lengths`.
    return unpad(path, arrays | {"features": pixels}) if pixels.ndim == 3 else list(pixels)
