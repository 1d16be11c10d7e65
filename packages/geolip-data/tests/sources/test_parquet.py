import re

import numpy as np
import polars as pl
import pytest
import torch
from PIL import Image

from geolip_data import DataError, read_images
from geolip_data.inputs import inputs_of
from geolip_data.reading import Reading

PETS = ["cat", "dog"] * 10


def rows(data, split):
    """Class names by the value that fills each image."""
    tensors = getattr(data, split).tensors
    names = [data.info["classes"][label] for label in tensors["label"]]
    return dict(zip(tensors["image"][:, 0, 0, 0].tolist(), names, strict=True))


@pytest.mark.parametrize(
    "names",
    [
        ("train", "val", "test"),
        ("Train/a", "VALIDATION/a", "Test/train-0"),
        ("data/train-00000-of-00001-9f2c", "data/validation-00000-of-00001", "data/test-0"),
        ("pets_TRAIN", "pets valid", "pets.test"),
    ],
)
def test_ready_splits_are_kept(load, write, tmp_path, names):
    root = tmp_path / "mes données [1]"
    for name, start in zip(names, (0, 50, 100), strict=True):
        write(root / f"{name}.parquet", PETS, start=start)
    (root / "._train.parquet").write_bytes(b"resource fork")
    write(root / ".ipynb_checkpoints/train.parquet", PETS)
    data = load(root)
    for split, start in {"train": 0, "val": 50, "test": 100}.items():
        assert rows(data, split) == dict(enumerate(PETS, start))


def test_shards_are_cut_into_splits_that_hold_every_row_once(load, write, tmp_path):
    write("data/train-00000-of-00002.parquet", PETS)
    with pytest.raises(DataError, match="should hold 2 shards"):
        load(tmp_path)
    write("data/train-00001-of-00002.parquet", PETS[::-1], start=20)
    data = load(tmp_path)
    train, val, test = (rows(data, split) for split in ("train", "val", "test"))
    assert (len(data.train), len(data.val), len(data.test)) == (32, 4, 4)
    assert train | val | test == dict(enumerate(PETS + PETS[::-1]))
    assert load(tmp_path, test_fraction=0).test is None


@pytest.mark.parametrize(
    ("labels", "names", "classes"),
    [
        ([10, 2], None, ["2", "10"]),
        ([10.0, 2.0], None, ["2", "10"]),
        (pl.Series([1, 0], dtype=pl.UInt8), ["zebra", "ant"], ["zebra", "ant"]),
        ([1.0, 0.0], ["zebra", "ant"], ["zebra", "ant"]),
        ([1, 0], ["crane", "crane"], ["crane", "crane (1)"]),
        ([True, False], None, ["false", "true"]),
        (pl.Series(["b", "a"], dtype=pl.Categorical), None, ["a", "b"]),
        (["e\u0301 ", " a"], None, ["a", "é"]),
    ],
)
def test_labels_of_each_type_get_their_names(load, write, labels, names, classes):
    column = pl.concat([pl.Series(labels)] * 5)
    data = load(write("pets.parquet", column, names=names, columns=("img", "Label")))
    assert data.info["classes"] == classes
    assert all(name == classes[1 - row % 2] for row, name in rows(data, "train").items())


@pytest.mark.parametrize(
    ("labels", "names"),
    [
        ([0, 1, -1], None),
        ([0, 1, 2], ["a", "b"]),
        ([0.0, 1.0, 0.5] * 5, None),
    ],
)
def test_a_bad_label_is_reported_by_row(load, write, labels, names):
    with pytest.raises(DataError, match=r"pets\.parquet, row 2"):
        load(write("pets.parquet", labels, names=names))


@pytest.mark.parametrize(
    ("labels", "names"),
    [
        ("ab ", None),
        (["a", "b", None], None),
        ([0, 1, float("nan")], None),
        ([0, 1, -1], ["a", "b"]),
    ],
)
def test_unlabelled_rows_are_skipped_and_named(load, write, labels, names):
    data = load(
        write("pets.parquet", pl.Series(list(labels) * 5, strict=False), names=names),
        max_skipped=0.5,
    )
    assert len(data.train) + len(data.val) + len(data.test) == 10
    assert "Skipped 5 rows" in data.describe() and "rows '2', '5'" in data.describe()


def test_labels_match_by_name_across_splits(load, write, tmp_path):
    write("train.parquet", [0, 1] * 5, names=["cat", "dog"])
    write("test.parquet", [0, 0], names=["dog", "emu"])
    assert rows(load(tmp_path), "test") == {0: "dog", 1: "dog"}
    write("test.parquet", [0, 1], names=["dog", "emu"])
    with pytest.raises(DataError, match=r"test\.parquet has labels .* 'emu'"):
        load(tmp_path)


@pytest.mark.parametrize("label", [-1, None])
def test_what_is_left_out_is_reported(load, write, tmp_path, label):
    write("train.parquet", PETS)
    write("test.parquet", [label] * 7, start=100)
    write("extra.parquet", PETS)
    data = load(tmp_path)
    assert max(rows(data, "test")) < 20
    assert "no labels: the 7 rows" in data.describe()
    assert "extra.parquet" in data.describe()


def test_a_bad_or_missing_image_is_reported_by_shard_and_row(load, write, encode, tmp_path):
    good = encode(Image.new("L", (6, 5)))
    write("train/0.parquet", PETS)
    write("train/1.parquet", PETS[:3], images=[good, None, good])
    assert "1 rows of 1.parquet with no input or no label, on rows '1'" in load(tmp_path).describe()
    write("train/1.parquet", PETS[:3], images=[good, b"not an image", good])
    assert re.search(r"Skipped 1 as unreadable: .*1\.parquet, row 1\b", load(tmp_path).describe())
    with pytest.raises(DataError, match=r"1\.parquet, row 1\b"):
        load(tmp_path, max_skipped=0)


def test_limit_is_stratified(load, write):
    data = load(write("pets.parquet", PETS), limit=4)
    assert sorted(rows(data, "train").values()) == ["cat", "cat", "dog", "dog"]


def test_images_are_decoded_in_any_order_as_a_probe_of_an_encoder_needs(load, write):
    data = load(write("pets.parquet", PETS * 10))
    order = np.random.default_rng(0).integers(len(data.train), size=100)
    (pixels,) = inputs_of(data.info, Reading())
    found = pixels.encode({"image": data.cells["train"]["image"][order]})
    assert torch.equal(found["image"], data.train.tensors["image"][order])


def test_mixed_images_are_read_as_in_prediction(load, write, encode, tmp_path):
    modes = ["L", "P", "RGBA", "RGB"]
    gradient = Image.radial_gradient("L")
    images = [encode(gradient.resize((17 + i, 30)).convert(m)) for i, m in enumerate(modes)]
    data = load(write("all.parquet", PETS[:4], images=images), val_fraction=0, test_fraction=0)
    assert data.info["shape"] == [3, 16, 16]
    assert torch.equal(data.train.tensors["image"], read_images(images, [3, 16, 16]))
    assert "Resized 4 training images" in data.describe()


def test_like_brings_a_test_set_to_the_models_shape_and_classes(load, write):
    like = {"shape": [3, 4, 4], "mean": [0] * 3, "std": [1] * 3, "classes": ["emu", "dog", "cat"]}
    path = write("new/test.parquet", PETS)
    for source in (path, path.parent, write("test/0.parquet", PETS).parent):
        data = load(source, like=like)
        assert (data.train, data.val, data.info) == (None, None, like)
        assert data.test.tensors["image"].shape == (20, 3, 4, 4)
        assert rows(data, "test") == dict(enumerate(PETS))
    with pytest.raises(DataError, match="the model lacks: 'cat'"):
        load(path, like=like | {"classes": ["emu", "dog"]})


def test_like_cuts_the_same_rows_whatever_the_order_of_classes(load, write):
    path = write("pets.parquet", [*PETS, "emu", "emu", "emu"])
    data = load(path, limit=7)
    again = load(path, limit=7, like=data.info | {"classes": ["emu", "dog", "cat"]})
    assert all(rows(data, split) == rows(again, split) for split in ("train", "val", "test"))


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ([], "no images and no .parquet files"),
        (["test.parquet"], "named train"),
        (["train_test.parquet", "val.parquet"], "one split"),
        (["a/train.parquet", "b/train.parquet"], "more than one train set"),
        (["train.parquet", "val.parquet", "validation.parquet"], "more than one val set"),
        (["train.parquet", "test/cat/1.png"], "cannot mix"),
    ],
)
def test_unclear_layouts_are_refused(load, write, tmp_path, names, message):
    for name in names:
        write(name, PETS)
    with pytest.raises(DataError, match=message):
        load(tmp_path)


def test_unusable_files_are_refused(load, write, tmp_path):
    (tmp_path / "pets.csv").write_text("image,label\n")
    for path, message in {
        tmp_path / "pets.csv": r"pets\.csv has a header and no rows",
        write(
            "a.parquet", PETS, images=[b"?"] * 20, columns=("photo", "label")
        ): "'photo' is empty",
        write("c.parquet", ["cat"] * 4): "one class",
        write("d.parquet", ["cat", "dog"]): "too few rows",
    }.items():
        with pytest.raises(DataError, match=message):
            load(path)


@pytest.mark.parametrize(("stream", "message"), [(False, "data.stream=true"), (None, "is free")])
def test_data_larger_than_the_machine_is_refused_before_decoding(load, write, stream, message):
    like = {"shape": [3, 10**7, 10**7], "classes": ["cat", "dog"]}
    with pytest.raises(DataError, match=rf"GiB.*{message}.*data\.limit"):
        load(write("pets.parquet", PETS), like=like, stream=stream)


def test_rows_are_found_across_row_groups_and_chunks(load, write):
    path = write("pets.parquet", PETS * 10)
    pl.read_parquet(path).write_parquet(path.with_name("grouped.parquet"), row_group_size=45)
    for limit in (None, 2):
        data = load(path.with_name("grouped.parquet"), limit=limit)
        assert data.fingerprint() == load(path, limit=limit).fingerprint()
        assert all(name == PETS[row % 2] for row, name in rows(data, "train").items())
