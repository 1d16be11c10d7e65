import functools
import io
import json

import polars as pl
import pytest
from PIL import Image

from geolip_data import load_images


@pytest.fixture
def load(tmp_path):
    return functools.partial(load_images, cache=tmp_path / "cache")


@pytest.fixture
def encode():
    def encode(image, format="PNG", **options):
        file = io.BytesIO()
        image.save(file, format, **options)
        return file.getvalue()

    return encode


@pytest.fixture
def write(tmp_path, encode):
    """Write Parquet under tmp_path. Unless given, row i is a grey image of value start + i."""

    def write(name, labels, *, start=0, images=None, names=None, columns=("image", "label")):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if images is None:
            images = [encode(Image.new("L", (6, 5), start + i)) for i in range(len(labels))]
        cells = [{"bytes": image, "path": "a.png"} for image in images]
        features = {columns[1]: {"names": names, "_type": "ClassLabel"}}
        metadata = {"huggingface": json.dumps({"info": {"features": features}})} if names else None
        frame = pl.DataFrame({columns[0]: cells, columns[1]: labels})
        frame.write_parquet(path, metadata=metadata)
        return path

    return write
