import functools
import gzip
import hashlib
import json
import pickle
import struct
import tarfile
import threading
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest
from torchvision.datasets import CIFAR10, MNIST

from geolip_data import DataError


def md5(path):
    return hashlib.md5(path.read_bytes()).hexdigest()


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """Serve a tiny MNIST and CIFAR-10 on loopback, in place of the real ones."""
    folder = tmp_path / "mirror"
    batches = folder / CIFAR10.base_folder
    batches.mkdir(parents=True)
    labels = bytes(range(10)) * 2
    for split in ("train", "t10k"):
        pixels = np.repeat(bytearray(labels), 784).reshape(20, 784)
        pixels[:, -1] = np.arange(20) + 20 * (split == "train")
        images = struct.pack(">4i", 2051, 20, 28, 28) + pixels.tobytes()
        (folder / f"{split}-images-idx3-ubyte.gz").write_bytes(gzip.compress(images))
        targets = struct.pack(">2i", 2049, 20) + labels
        (folder / f"{split}-labels-idx1-ubyte.gz").write_bytes(gzip.compress(targets))
    planes = np.tile(np.repeat(np.uint8([10, 20, 30]), 1024), (20, 1))
    for name, start in (("test", 20), ("all", 0)):
        planes[:, -1] = np.arange(20) + start
        content = {"data": planes, "labels": [0, 1] * 10, "label_names": ["ship", "cat"]}
        (batches / name).write_bytes(pickle.dumps(content))
    with tarfile.open(folder / CIFAR10.filename, "w:gz") as archive:
        archive.add(batches, batches.name)

    handler = functools.partial(SimpleHTTPRequestHandler, directory=folder)
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        url, checksum = f"http://127.0.0.1:{server.server_port}/", md5(batches / "all")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(MNIST, "mirrors", [url])
        monkeypatch.setattr(MNIST, "resources", [(f, md5(folder / f)) for f, _ in MNIST.resources])
        monkeypatch.setattr(CIFAR10, "url", url + CIFAR10.filename)
        monkeypatch.setattr(CIFAR10, "tgz_md5", md5(folder / CIFAR10.filename))
        monkeypatch.setattr(CIFAR10, "train_list", [["all", checksum]])
        monkeypatch.setattr(CIFAR10, "test_list", [["test", md5(batches / "test")]])
        monkeypatch.setattr(CIFAR10, "meta", {**CIFAR10.meta, "filename": "all", "md5": checksum})
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield folder
        server.shutdown()


def test_digits_are_cut_the_same_way_for_ever(load):
    data = load("digits")
    assert data.describe() == "1,437 train, 180 val, 180 test rows; 10 classes; shape 1x8x8"
    assert data.fingerprint() == "d258adce148e6020"
    assert (
        load("digits", like=json.loads(json.dumps(data.info))).fingerprint() == "d258adce148e6020"
    )
    assert load("digits", split_seed=1).fingerprint() != data.fingerprint()
    assert load("digits", val_fraction=0.3).test.fingerprint() == data.test.fingerprint()


def test_statistics_come_from_the_training_split(load):
    data = load("digits")
    pixels = data.train.tensors["image"].double() / 255
    assert pixels.max() == 1
    assert data.info["mean"] == pytest.approx([pixels.mean().item()], abs=1e-6)
    assert data.info["std"] == pytest.approx([pixels.std(correction=0).item()], abs=1e-6)


@pytest.mark.parametrize(
    ("key", "value"),
    [("val_fraction", -1), ("val_fraction", 0.95), ("test_fraction", -1), ("limit", 0)],
)
def test_a_bad_setting_is_named(load, key, value):
    with pytest.raises(DataError, match=f"data.{key}"):
        load("digits", **{key: value})


def test_a_typo_suggests_the_nearest_name(load):
    with pytest.raises(DataError, match="Did you mean 'fashion-mnist'"):
        load("FashionMNIST")


def test_mnist_is_downloaded_once_and_quietly(load, mirror, capsys):
    data = load("mnist")
    assert capsys.readouterr().out == ""
    assert data.info["classes"] == list("0123456789")
    assert (data.test.tensors["image"][:, 0, 0, 0] == data.test.tensors["label"]).all()
    mirror.rename(mirror.with_name("gone"))
    assert load("mnist").fingerprint() == data.fingerprint()


def test_cifar_keeps_its_colour_planes_and_class_order(load, mirror):
    data = load("cifar10")
    assert data.info["classes"] == ["ship", "cat"]
    assert data.train.tensors["image"][0, :, 3, 4].tolist() == [10, 20, 30]


@pytest.mark.parametrize(("source", "place"), [("mnist", "cache/MNIST/raw"), ("cifar10", "cache")])
def test_a_failed_download_says_where_files_go_by_hand(load, mirror, tmp_path, source, place):
    elsewhere = mirror.rename(tmp_path / "elsewhere")
    with pytest.raises(DataError, match=f"{place} by hand") as caught:
        load(source)
    for url in str(caught.value).splitlines()[1:]:
        name = url.rpartition("/")[2]
        (elsewhere / name).rename(tmp_path / place / name)
    assert len(load(source).test) == 20


def test_a_foreign_cifar_archive_is_not_opened(load, mirror, tmp_path):
    (tmp_path / "cache").mkdir()
    (tmp_path / "cache" / CIFAR10.filename).write_bytes(b"something else")
    with pytest.raises(DataError, match="differs from the published"):
        load("cifar10")


def test_a_damaged_cache_is_reported(load, mirror, tmp_path):
    load("mnist")
    path = tmp_path / "cache/MNIST/raw/train-images-idx3-ubyte"
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(DataError, match="MNIST/raw"):
        load("mnist")
