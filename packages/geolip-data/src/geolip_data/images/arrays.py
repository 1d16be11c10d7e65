"""Images as the `features` of .npz or .safetensors files, beside their `labels`."""

from pathlib import Path

import numpy as np

from geolip_data.core.errors import DataError
from geolip_data.core.source import Source, in_order
from geolip_data.images.decode import to_uint8
from geolip_data.sequences.arrays import read_arrays, unpad
from geolip_data.sequences.files import as_classes, as_rows, find_arrays, labels_of


def read_image_arrays(source: Path) -> Source:
    paths, notes = find_arrays(source)
    splits = {}
    for split, members in paths.items():
        named, labels = [], []
        for path in members:
            arrays = read_arrays(path)
            named += [(f"{path}[{row}]", each) for row, each in enumerate(_images(path, arrays))]
            labels += as_classes(path, labels_of(path, arrays))
        splits[split] = as_rows(members, named, np.array(labels, dtype=object))
    classes = in_order(splits["train"].labels) if "train" in splits else []
    return Source(splits, classes, tuple(notes))


def _images(path: Path, arrays: dict[str, np.ndarray]) -> list[np.ndarray]:
    features = arrays["features"]
    if features.ndim not in (3, 4) or not features.size:
        raise DataError(
            f"{path}: features has the shape {features.shape}, not (N, H, W), (N, H, W, C) or "
            "(N, C, H, W)."
        )
    try:
        pixels = to_uint8(features)
    except ValueError as error:
        raise DataError(f"{path} cannot be read as images: {error}.") from error
    # Grey images that differ only in height are saved as sequences are, with `lengths`.
    return unpad(path, arrays | {"features": pixels}) if pixels.ndim == 3 else list(pixels)
