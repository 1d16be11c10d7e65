import numpy as np
import polars as pl
import pytest
import torch
from safetensors.torch import save_file

from geolip_data import DataError
from geolip_data.recognition import kinds_of_files

PIXELS = np.random.default_rng(0).integers(256, size=(20, 5, 6), dtype="u1")
PIXELS[0] = 1  # alone, its scale would be unclear
LABELS = np.arange(20) % 2


def holds_images(path):
    return "images" in kinds_of_files([path])


def save(path, features):
    if path.suffix == ".npz":
        np.savez(path, features=features, labels=LABELS)
    else:
        save_file({"features": torch.tensor(features), "labels": torch.tensor(LABELS)}, path)
    return path


@pytest.mark.parametrize("suffix", [".npz", ".safetensors"])
@pytest.mark.parametrize(
    "features",
    [PIXELS, PIXELS.astype("i8"), PIXELS[:, None] / 255, PIXELS[..., None].astype("u2") * 257],
)
def test_an_array_has_one_scale_and_any_layout(load, tmp_path, suffix, features):
    data = load(save(tmp_path / f"all{suffix}", features), val_fraction=0, test_fraction=0)
    assert np.array_equal(data.train.tensors["image"][:, 0], PIXELS)
    assert data.train.labels().tolist() == LABELS.tolist()


@pytest.mark.parametrize(
    ("features", "message"),
    [(PIXELS / 16, "scale unclear"), (PIXELS[:, 0], r"not \(N, H, W\)"), (PIXELS[:5], "be 5")],
)
def test_arrays_that_are_not_images_are_named(load, tmp_path, features, message):
    with pytest.raises(DataError, match=rf"a\.npz.*{message}"):
        load(save(tmp_path / "a.npz", features))


@pytest.mark.parametrize("suffix", [".npz", ".safetensors"])
def test_images_are_known_by_their_axes_and_type(tmp_path, suffix):
    arrays = [PIXELS, PIXELS[:, None] / 255, PIXELS / 255, PIXELS[:, 0]]
    found = [holds_images(save(tmp_path / f"a{suffix}", features)) for features in arrays]
    assert found == [True, True, False, False]


def test_a_table_of_images_is_known_by_its_column(write, tmp_path):
    pl.DataFrame({"text": ["a"]}).write_parquet(tmp_path / "b.parquet")
    assert holds_images(write("a [1].parquet", ["cat"])) and not holds_images(
        tmp_path / "b.parquet"
    )


@pytest.mark.parametrize("name", ["bad.npz", "bad.safetensors", "bad.parquet"])
def test_an_unreadable_header_is_named(tmp_path, name):
    (tmp_path / name).write_text("neither arrays nor a table")
    with pytest.raises(DataError, match=name):
        holds_images(tmp_path / name)
