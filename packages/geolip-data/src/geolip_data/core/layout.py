"""Which files under a path belong to which split."""

import os
import re
import unicodedata
from collections import defaultdict
from pathlib import Path
from typing import NoReturn

from geolip_data.core.errors import DataError, listing

SPLITS = {
    "train": "train",
    "training": "train",
    "val": "val",
    "dev": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
    "testing": "test",
}
IMAGE_SUFFIXES = {".bmp", ".gif", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"}
MAX_ENTRIES = 100_000
HIDDEN = (".", "__MACOSX")
MAX_FILES = 5_000_000
SHARD = re.compile(r"(.*?)(\d+)-of-(\d+)")


def list_files(root: Path) -> list[str]:
    """The paths under `root` that are not hidden, relative to it, in the same order everywhere."""
    files: list[str] = []

    def visit(prefix: str, above: tuple[Path, ...]) -> None:
        if (real := (root / prefix).resolve()) in above:  # a link back up
            return
        with os.scandir(root / prefix) as entries:
            visible = {e.name: e.is_dir() for e in entries if not e.name.startswith(HIDDEN)}
        for name in sorted(visible, key=lambda name: (unicodedata.normalize("NFC", name), name)):
            if visible[name]:
                visit(f"{prefix}{name}/", (*above, real))
            else:
                files.append(prefix + name)
        if len(files) > MAX_FILES:
            raise DataError(f"{root} holds over {MAX_FILES:,} files. Name the data's own folder.")

    try:
        visit("", ())
    except OSError as error:
        raise DataError(f"Cannot list {error.filename} ({error.strerror}).") from error
    return files


def find_splits(source: Path) -> tuple[dict[str, list[Path]], list[Path]]:
    """The Parquet files of each split, and those that belong to none."""
    return group_splits(source, _walk(source) if source.is_dir() else [source])


def group_splits(source: Path, files: list[Path]) -> tuple[dict[str, list[Path]], list[Path]]:
    """The `files` of each split, and those that belong to none.

    A folder that is named for a split decides for all that it holds. Otherwise a word in the
    file's name does. If nothing names a split, every file is training data.
    """
    root = source if source.is_dir() else source.parent
    groups: dict[str | None, dict[Path, list[Path]]] = defaultdict(lambda: defaultdict(list))
    for file in files:
        split, series = _place(file, root)
        groups[split][series].append(file)
    if set(groups) == {None}:
        groups = {SPLITS.get(root.absolute().name.lower(), "train"): groups[None]}
    splits, others = {}, []
    for split, found in groups.items():
        members = [file for series_files in found.values() for file in series_files]
        if split is None:
            others = members
        elif len(found) > 1:
            raise DataError(
                f"{source} holds more than one {split} set: "
                f"{listing(series_files[0].relative_to(root) for series_files in found.values())}. "
                f"Point data.source at one, or put those that belong together in a folder {split}/."
            )
        else:
            if source.is_dir():
                _check_shards(members)
            splits[split] = members
    return splits, others


def _place(file: Path, root: Path) -> tuple[str | None, Path]:
    """A file's split, and a key that it shares with the other shards of the same set."""
    if folder := _split_folder(file, root):
        return SPLITS[folder.name.lower()], folder
    named = {SPLITS[word] for word in re.findall(r"[^\W\d_]+", file.stem.lower()) if word in SPLITS}
    if len(named) > 1:
        raise DataError(f"{file} is named for {listing(sorted(named))}. Rename it for one split.")
    if not named:
        return None, file.parent
    shard = SHARD.match(file.stem)
    return named.pop(), file.parent / (shard[1] if shard else re.sub(r"\d+", "#", file.stem))


def _split_folder(file: Path, root: Path) -> Path | None:
    folders = reversed(file.relative_to(root).parents)
    return next((root / folder for folder in folders if folder.name.lower() in SPLITS), None)


def _walk(root: Path) -> list[Path]:
    files, images, seen = [], [], 0
    for folder, folders, names in os.walk(root, onerror=_unreadable, followlinks=True):
        folders[:] = [name for name in folders if not name.startswith((".", "__MACOSX"))]
        seen += len(folders) + len(names)
        for path in (Path(folder, name) for name in names if not name.startswith(".")):
            if path.suffix.lower() == ".parquet":
                files.append(path)
            elif path.suffix.lower() in IMAGE_SUFFIXES:
                images.append(path)
        if seen > MAX_ENTRIES:
            break
    # Pictures beside the data are harmless, but a split made of them must not be passed over.
    if image := next((p for p in images if not files or _split_folder(p, root)), None):
        raise DataError(
            f"{root} holds image files, such as {image.relative_to(root)}. A source is either "
            "class folders of images or Parquet files, and cannot mix them."
        )
    if seen > MAX_ENTRIES:
        raise DataError(
            f"{root} holds over {MAX_ENTRIES:,} files. Point data.source at the data's own folder."
        )
    if not files:
        raise DataError(f"data.source: {root} holds no .parquet files.")
    return sorted(files, key=Path.as_posix)


def _unreadable(error: OSError) -> NoReturn:
    raise DataError(f"data.source: cannot list {error.filename} ({error.strerror}).") from error


def _check_shards(files: list[Path]) -> None:
    """Refuse an unfinished download, or two exports in one folder."""
    for folder in {file.parent for file in files}:
        shards = [m for file in files if file.parent == folder and (m := SHARD.match(file.stem))]
        for prefix, total in {(shard[1], int(shard[3])) for shard in shards}:
            found = sum(shard[1] == prefix for shard in shards)
            if found != total:
                raise DataError(
                    f"{folder} should hold {total} shards named {prefix}*, but holds {found}."
                )
