import numpy as np
import pytest
import torch
from PIL import Image

from geolip_data import DataError, read_images


@pytest.fixture
def fill(tmp_path, encode):
    """Put `count` grey images, of values from `start`, in each folder under tmp_path/pets."""

    def fill(*folders, count=10, start=0):
        for folder in folders:
            (path := tmp_path / "pets" / folder).mkdir(parents=True, exist_ok=True)
            for value in range(start, start := start + count):
                (path / f"{value:03}.png").write_bytes(encode(Image.new("L", (6, 5), value)))
        return tmp_path / "pets"

    return fill


def rows(data, *splits):
    """Class names by the value that fills each image."""
    batches = [getattr(data, split).sample(1000) for split in splits]
    return {
        int(image[0, 0, 0]): data.info["classes"][label]
        for batch in batches
        for image, label in zip(batch["image"], batch["label"], strict=True)
    }


def test_hidden_files_are_neither_classes_nor_images(load, fill):
    root = fill("cat", "dog/puppies")
    clean = load(root)
    assert rows(clean, "train", "val", "test") == dict(enumerate(["cat"] * 10 + ["dog"] * 10))
    fill(".ipynb_checkpoints", "cat/.ipynb_checkpoints", "__MACOSX/cat")
    for name in (".DS_Store", "cat/.DS_Store", "cat/._a.jpg"):
        (root / name).write_bytes(b"\0")
    (root / "cat/003.png").rename(root / "cat/003.JPG")
    (root / "cat/loop").symlink_to(root)
    data = load(root)
    assert (data.fingerprint(), data.notes) == (clean.fingerprint(), ())


def test_other_files_are_counted_with_the_reason(load, fill):
    root = fill("train/cat", "train/dog")
    fill("train", count=2)
    fill("test", "extra/cat", count=3)
    for name in ("train/cat/a.heic", "metadata.parquet"):
        (root / name).touch()
    notes = load(root).describe()
    assert "16 train, 2 val, 2 test" in notes
    assert "2 as not of a known image type: 'metadata.parquet', 'train/cat/a.heic'" in notes
    assert "2 as in no class folder" in notes
    assert "6 as outside the splits" in notes


@pytest.mark.parametrize("stream", [False, True])
def test_mixed_images_load_and_a_truncated_one_is_named(load, tmp_path, encode, stream):
    noise = Image.fromarray(np.random.default_rng(0).integers(256, size=(30, 40, 3), dtype="u1"))
    (exif := Image.Exif())[0x0112] = 6
    good = [encode(noise.resize((17 + i, 30)).convert(m)) for i, m in enumerate(["L", "P", "RGBA"])]
    good += [encode(Image.new("I;16", (9, 50), 40_000)), encode(noise, "JPEG", exif=exif)]
    for folder in ("train/a", "train/b"):
        (tmp_path / "set" / folder).mkdir(parents=True)
        for number, content in enumerate(good):
            (tmp_path / "set" / folder / f"{number}.png").write_bytes(content)
    (tmp_path / "set/train/a/0 cut.jpg").write_bytes(good[-1][:-200])
    (tmp_path / "set/train/a/0 empty.jpg").touch()
    data = load(tmp_path / "set", image_size=12, stream=stream, val_fraction=0, test_fraction=0)
    batch = data.train.sample(100)
    assert torch.equal(batch["image"], read_images(good * 2, [3, 12, 12]))
    assert batch["label"].tolist() == [0] * 5 + [1] * 5
    assert all(text in data.describe() for text in ("Skipped 2", "0 cut.jpg", "0 empty.jpg"))


@pytest.mark.parametrize("top", ["", "archive/"])
def test_labels_match_by_name_across_ready_splits(load, fill, top):
    root = fill(*(top + f for f in ("Train/cat", "Train/dog", "validation/dog", "test/cat")))
    data = load(root)
    assert rows(data, "val") == dict.fromkeys(range(20, 30), "dog")
    assert rows(data, "test") == dict.fromkeys(range(30, 40), "cat")
    with pytest.raises(DataError, match=r"test has labels .* 'emu'"):
        load(fill(top + "test/emu"))


def test_a_class_may_be_called_train(load, fill):
    assert load(fill("bus", "train")).info["classes"] == ["bus", "train"]


def test_a_folder_of_only_test_is_read_for_a_model(load, fill):
    like = {"shape": [3, 4, 4], "mean": [0] * 3, "std": [1] * 3, "classes": ["emu", "dog"]}
    root = fill("test/dog")
    for source in (root, root / "test"):
        data = load(source, like=like)
        assert (data.train, data.val) == (None, None)
        assert rows(data, "test") == dict.fromkeys(range(10), "dog")


@pytest.mark.parametrize(
    ("folders", "message"),
    [
        ([""], "no class folder"),
        (["train", "test"], "no class folders"),
        (["cat"], "one class"),
        (["test/cat", "test/dog"], "named train"),
        (["cat/train", "cat/test", "dog/train"], "Splits go above classes"),
        (["train/cat", "val/cat", "valid/cat"], "more than one val set"),
    ],
)
def test_unclear_layouts_are_refused(load, fill, folders, message):
    with pytest.raises(DataError, match=message):
        load(fill(*folders, count=2))


def test_a_split_with_no_readable_image_is_refused(load, fill):
    root = fill("train/cat", "train/dog", "val/cat", count=3)
    for file in root.glob("val/cat/*"):
        file.write_bytes(b"?")
    with pytest.raises(DataError, match=r"No image .*val is readable"):
        load(root)


def test_the_fingerprint_does_not_depend_on_where_the_folder_is(load, fill, tmp_path):
    before = load(root := fill("cat", "dog"), stream=True).fingerprint()
    moved = root.rename(tmp_path / "mes données")
    assert load(moved, stream=True, cache=tmp_path / "other").fingerprint() == before
    Image.new("L", (6, 5), 255).save(moved / "cat/000.png")
    assert load(moved, stream=True).fingerprint() != before
