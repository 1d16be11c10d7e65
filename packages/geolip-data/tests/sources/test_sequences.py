import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from geolip_data import DataError, load_sequences
from geolip_data.core.arrays import read_arrays

FEATURES = np.random.default_rng(0).normal(5, 3, (20, 4, 3))
LABELS = np.array([10, 2] * 10)
LENGTHS = np.arange(20) % 4 + 1
REAL = np.arange(4) < LENGTHS[:, None]


@pytest.fixture
def save(tmp_path):
    def save(name="rows.npz", **changes):
        arrays = {"features": FEATURES, "labels": LABELS, "lengths": LENGTHS} | changes
        np.savez(tmp_path / name, **{k: v for k, v in arrays.items() if v is not None})
        return tmp_path / name

    return save


def changed(array, index, value):
    array = array.copy()
    array[index] = value
    return array


def test_statistics_come_from_real_training_positions(save, tmp_path):
    features = changed(FEATURES, (..., 2), 7)
    save("train.npz", features=changed(features, ~REAL, np.nan))
    save("validation.npz", features=FEATURES + 100)
    data = load_sequences(tmp_path, test_fraction=0)
    assert data.info["mean"] == pytest.approx(features[REAL].mean(0))
    assert data.info["std"] == pytest.approx([*features[REAL].std(0)[:2], 1])
    assert data.info["classes"] == ["2", "10"]
    assert data.train.tensors["label"].tolist() == [1, 0] * 10


def test_cut_rows_keep_their_targets(save):
    data = load_sequences(save(labels=FEATURES[:, 0, :1]))
    splits = [split.tensors for split in (data.train, data.val, data.test)]
    assert all(torch.equal(split["target"], split["features"][:, 0, 0]) for split in splits)
    assert len(torch.cat([split["target"] for split in splits]).unique()) == 20
    assert "classes" not in data.info
    assert "data.target=class" in load_sequences(save(labels=np.arange(20.0))).describe()


def test_safetensors_in_bfloat16_match_npz(save, tmp_path):
    features, path = torch.tensor(FEATURES).bfloat16(), tmp_path / "rows.safetensors"
    save_file({"features": features, "labels": torch.tensor(LABELS)}, path)
    same = save(features=features.float().numpy(), lengths=None)
    assert load_sequences(path).fingerprint() == load_sequences(same).fingerprint()


def test_a_test_file_is_matched_to_a_model(save):
    like = {"mean": [0] * 3, "std": [1] * 3, "classes": ["10", "3", "2"]}
    data = load_sequences(path := save("test.npz"), like=like)
    assert (data.train, data.test.tensors["label"].tolist()) == (None, [0, 2] * 10)
    with pytest.raises(DataError, match="the model lacks: '2'"):
        load_sequences(path, like=like | {"classes": ["10", "3"]})
    with pytest.raises(DataError, match=r"not \(L, 5\)"):
        load_sequences(path, like=like | {"mean": [0] * 5})


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"features": changed(FEATURES, (7, 1, 2), np.nan)}, r"\[7\]: feature 2 at position 1"),
        ({"features": changed(FEATURES, (7, 1, 2), 1e300)}, "not a finite float32"),
        ({"features": FEATURES[:, 0]}, r"\(20, 3\), not \(N, L, D\)"),
        ({"features": FEATURES.astype(object)}, "object array"),
        ({"features": FEATURES.astype(str)}, "only numbers"),
        ({"features": np.zeros((20, 4097, 1)), "lengths": None}, "limit is 4,096"),
        ({"features": None, "x": FEATURES}, "no array named 'features'.*'x'"),
        ({"labels": None}, "no array named 'labels'"),
        ({"labels": LABELS[:5]}, "labels must be 20"),
        ({"labels": changed(LABELS / 3, 4, np.nan)}, r"\[4\]: the label nan"),
        ({"labels": LABELS * 0}, "one class"),
        ({"labels": LABELS * 0.0}, "two different labels"),
        ({"lengths": changed(LENGTHS, 3, 0)}, r"\[3\]: the length 0"),
        ({"lengths": changed(LENGTHS, 3, 5)}, r"\[3\]: the length 5"),
        ({"lengths": LENGTHS / 2}, "lengths must be 20 integers"),
        ({"lengths": None, "mask": REAL}, "'mask' but no 'lengths'"),
    ],
)
def test_bad_arrays_are_named(save, changes, message):
    with pytest.raises(DataError, match=message):
        load_sequences(save(**changes))


@pytest.mark.parametrize("name", ["bad.npz", "bad.safetensors", "bad.csv"])
def test_bad_files_are_named(tmp_path, name):
    (tmp_path / name).write_text("not arrays")
    with pytest.raises(DataError, match=name):
        load_sequences(tmp_path / name)


def test_size_is_checked_before_unpacking(tmp_path, monkeypatch):
    np.savez_compressed(path := tmp_path / "big.npz", features=np.zeros((100, 100, 100)))
    monkeypatch.setattr("geolip_data.core.arrays.memory_bytes", lambda: 10**6)
    with pytest.raises(DataError, match="a quarter of its memory"):
        read_arrays(path)
