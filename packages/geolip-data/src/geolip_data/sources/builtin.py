"""Sources known by name: scikit-learn's digits and four of torchvision's sets."""

import socket
import zlib
from http.client import HTTPException
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from geolip_data.core.errors import DataError
from geolip_data.core.rows import SPLITS, Source, objects
from geolip_data.images.survey import survey
from geolip_data.reading import Reading

TORCHVISION = {
    "cifar10": "CIFAR10",
    "cifar100": "CIFAR100",
    "mnist": "MNIST",
    "fashion-mnist": "FashionMNIST",
}
NAMES = ["digits", *TORCHVISION]
TIMEOUT_SECONDS = 20


def read_builtin(name: str, reading: Reading) -> Source:
    is_dated = reading.time_column not in (None, "none")
    if reading.target not in (None, "class") or reading.group_column or is_dated:
        raise DataError(f"{name} has classes, and takes no other data.target, group or time.")
    splits, classes = _arrays(name, reading.cache or Path())
    for split, (some, truth) in splits.items():
        if len(some) != len(truth):
            raise DataError(f"{name} {split} has {len(some):,} images but {len(truth):,} labels.")
    images, targets = zip(*splits.values(), strict=True)
    pictures, _ = survey(objects([*chain(*images)]), lambda row: f"{name}, row {row}")
    names = list(dict.fromkeys([*reading.known_labels, *classes]))
    labels = np.array([*map(names.index, classes)])[np.concatenate(targets)]
    given = np.repeat([*map(SPLITS.index, splits)], [*map(len, targets)])
    hashes = {"image": np.array([picture.id for picture in pictures], np.uint64)}
    columns = [{"name": "image", "kind": "image"}]
    info = {"columns": columns, "classes": classes, "source_table": {"columns": []}}
    return Source(name, {"image": pictures}, hashes, labels, given, names, info=info)


def _arrays(name: str, cache: Path) -> tuple[dict[str, tuple[np.ndarray, np.ndarray]], list[str]]:
    """Each split's images and labels, and the classes."""
    digits = list("0123456789")
    if name == "digits":
        from sklearn.datasets import load_digits

        data = load_digits()
        images = np.rint(data.images * (255 / 16)).astype(np.uint8)
        return {"train": (images, data.target)}, digits

    from torchvision import datasets

    reader = getattr(datasets, TORCHVISION[name])
    is_cifar = name.startswith("cifar")
    folder = cache / reader.base_folder if is_cifar else cache / reader.__name__ / "raw"
    try:
        (_prepare_cifar if is_cifar else _prepare_mnist)(name, reader, folder)
        sets = {split: reader(cache, train=split == "train") for split in ("train", "test")}
    except (OSError, EOFError, RuntimeError, AssertionError, TypeError, zlib.error) as error:
        raise DataError(
            f"data.source={name}: cannot use {folder} ({str(error) or 'a file is damaged'}). "
            "If it holds damaged files, delete it and try again."
        ) from error
    # torchvision calls MNIST's classes "0 - zero" and so on, which would match no other source.
    classes = digits if name == "mnist" else list(sets["train"].classes)
    return {k: (np.asarray(s.data), np.asarray(s.targets)) for k, s in sets.items()}, classes


def _prepare_cifar(name: str, reader: Any, folder: Path) -> None:
    from torchvision.datasets.utils import check_integrity

    if folder.exists():
        return
    archive = folder.parent / reader.filename
    _download(name, {reader.url: reader.tgz_md5}, folder.parent)
    if not check_integrity(archive, reader.tgz_md5):  # it holds pickles
        raise DataError(f"{archive} differs from the published {reader.url}. Delete or replace it.")
    _unpack(archive, folder)


def _prepare_mnist(name: str, reader: Any, folder: Path) -> None:
    # These hold plain arrays, so files put here by hand may be compressed anew, as Debian's are.
    packed = {file: md5 for file, md5 in reader.resources if not (folder / file[:-3]).exists()}
    _download(name, {reader.mirrors[0] + file: md5 for file, md5 in packed.items()}, folder)
    for file in packed:
        _unpack(folder / file, folder / file[:-3])


def _download(name: str, checksums: dict[str, str], folder: Path) -> None:
    """Fetch the URLs whose files `folder` lacks. A file appears there only when it is whole."""
    from torchvision.datasets.utils import download_url

    missing = [url for url in checksums if not (folder / Path(url).name).exists()]
    folder.mkdir(parents=True, exist_ok=True)
    timeout = socket.getdefaulttimeout()
    socket.setdefaulttimeout(TIMEOUT_SECONDS)  # torchvision sets none, and some firewalls stall
    try:
        for url in missing:
            with TemporaryDirectory(dir=folder) as scratch:
                download_url(url, scratch, md5=checksums[url])
                Path(scratch, Path(url).name).replace(folder / Path(url).name)
    except (OSError, RuntimeError, HTTPException) as error:
        raise DataError(
            f"data.source={name} could not be downloaded ({error}). Check the network, or put "
            f"these files in {folder.absolute()} by hand:\n  " + "\n  ".join(missing)
        ) from error
    finally:
        socket.setdefaulttimeout(timeout)


def _unpack(archive: Path, target: Path) -> None:
    """Unpack aside and rename, so that neither a kill nor a second run meets half a file."""
    from torchvision.datasets.utils import extract_archive

    with TemporaryDirectory(dir=archive.parent) as scratch:
        extract_archive(archive, scratch)
        if not target.exists():
            Path(scratch, target.name).replace(target)
