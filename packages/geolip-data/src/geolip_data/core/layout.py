"""Which files under a path belong to which split."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

from geolip_data.core.errors import DataError, listing
from geolip_data.core.hub import fetch, is_on_hub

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
FILLERS = {"data", "dataset", "examples", "files", "images", "imgs", "samples", "set", "split"}
ABOUT = {"readme.md", "dataset_info.json", "dataset_infos.json", "dataset_dict.json", "state.json"}
UNSPLIT = ""
TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".tab", ".jsonl", ".ndjson", ".json", ".parquet", ".xlsx")
ARRAY_SUFFIXES = (".npz", ".safetensors")
IMAGE_SUFFIXES = (
    ".bmp",
    ".gif",
    ".jpeg",
    ".jpg",
    ".png",
    ".tif",
    ".tiff",
    ".webp",
    ".jfif",
    ".pbm",
    ".pgm",
    ".ppm",
)
HIDDEN = (".", "__MACOSX")
MAX_FILES = 5_000_000
SHARD = re.compile(r"(.*?)(\d+)-of-(\d+)")

Found = tuple[dict[str, list[Path]], list[str]]  # the files of each split, and notes


def list_files(root: Path, *, shallow: bool = False) -> list[str]:
    """The paths under `root` that are not hidden, relative to it, in the same order everywhere.

    A `shallow` walk enters only the root's own split folders, and lists any other like a file.
    """
    files: list[str] = []

    def visit(prefix: str, above: tuple[Path, ...]) -> None:
        if (real := (root / prefix).resolve()) in above:  # a link back up
            return
        with os.scandir(root / prefix) as scan:
            entries = [entry for entry in scan if not entry.name.startswith(HIDDEN)]
        for entry in sorted(entries, key=lambda e: (unicodedata.normalize("NFC", e.name), e.name)):
            may_enter = not shallow or (not prefix and bool(split_named(entry.name)))
            if may_enter and entry.is_dir():
                visit(f"{prefix}{entry.name}/", (*above, real))
            else:
                files.append(prefix + entry.name)
        if len(files) > MAX_FILES:
            raise DataError(f"{root} holds over {MAX_FILES:,} files. Name the data's own folder.")

    try:
        visit("", ())
    except OSError as error:
        raise DataError(f"Cannot list {error.filename} ({error.strerror}).") from error
    return files


def existing(source: str | Path) -> Path:
    source = fetch(source) if is_on_hub(source) else source
    path = Path(os.path.expanduser(source))  # noqa: PTH111 (pathlib raises on an unknown user)
    if not os.path.exists(path):  # noqa: PTH110 (pathlib raises on a very long name)
        raise DataError(
            f"data.source should be the path of your data, and {source} does not exist."
        )
    return path


def is_image(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def words_in(name: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", name.lower())


def split_named(name: str) -> str | None:
    """The split that a whole name gives, as `Test`, `training_set` and `train2017` do."""
    words = [word for word in words_in(name) if word not in FILLERS]
    bare = re.sub(f"({'|'.join(sorted(FILLERS))})$", "", words[0]) if len(words) == 1 else ""
    return SPLITS.get(bare)


def place(name: str, *, by_name: bool = True) -> tuple[str, str]:
    """The split of a relative path, or UNSPLIT, and a key that the shards of its set share.

    The outermost folder that is named for a split decides, and is the key, as in `data/train/`.
    Otherwise, with `by_name`, a word in the file's name does, and last a folder like `test_set`.
    """
    *folders, file = name.split("/")
    for depth, folder in enumerate(folders, 1):
        if folder.lower() in SPLITS:
            return SPLITS[folder.lower()], "/".join(folders[:depth]) + "/"
    parent, stem = name.removesuffix(file), Path(file).stem
    named = {SPLITS[word] for word in words_in(stem) if word in SPLITS}
    if not (by_name and named):
        for depth, folder in enumerate(folders, 1):
            if split := split_named(folder):
                return split, "/".join(folders[:depth]) + "/"
        return UNSPLIT, parent
    if len(named) > 1:
        raise DataError(f"{name} is named for {listing(sorted(named))}. Rename it for one split.")
    shard = SHARD.match(stem)
    return named.pop(), parent + (shard[1] if shard else re.sub(r"\d+", "#", stem))


def default_split(root: Path) -> str:
    """The split of a folder in which nothing names one."""
    return SPLITS.get(root.absolute().name.lower(), "train")


def _is_lone(names: list[str], whole: bool) -> bool:
    """`ab_test_feedback.csv` by itself is no test split, though `test.csv` is."""
    if not whole or len(names) != 1 or "/" in names[0]:
        return False
    shard = SHARD.match(stem := Path(names[0]).stem)
    return not split_named(shard[1] if shard else stem)


def remember_whole(source: str | Path, trained_on: Path) -> dict[str, Any]:
    """For a model's `info`, so that it reads such a file in the same way again."""
    misnamed = {SPLITS.get(word) for word in words_in(trained_on.stem)} & {"val", "test"}
    return {"whole": Path(source).name} if misnamed else {}


def group_splits(root: Path, names: Iterable[str], *, by_name: bool = True) -> Found:
    """The files of each split, in order. Unless all are UNSPLIT, those that are get only a note."""
    splits = defaultdict(list)
    for name in names:
        splits[place(name, by_name=by_name)[0]].append(root / name)
    if UNSPLIT not in splits or len(splits) == 1:
        return dict(splits), []
    others = listing(file.relative_to(root) for file in splits.pop(UNSPLIT))
    return dict(splits), [f"Not read, as no split is named: {others}."]


def find_texts(source: str | Path, *kinds: Collection[str], whole: bool = False) -> Found:
    """A file, or a folder's files of the first kind of suffixes that it has: those near its top,
    or else all. With `whole`, a lone file is training data whatever a word in its name says."""
    path = existing(source)
    root, names = path.parent, [path.name]
    if path.is_dir():
        root, names = path, _of_kind(list_files(path, shallow=True), kinds)
        if {name.lower() for name in names} <= ABOUT:
            deeper = [n for n in _of_kind(list_files(path), kinds) if n.lower() not in ABOUT]
            if deeper and all(place(name)[0] for name in deeper):
                return find_shards(path, deeper)
            names = deeper or names
    if _is_lone(names, whole):
        return {"train": [root / names[0]]}, []
    splits, notes = group_splits(root, names)
    for files in splits.values() if path.is_dir() else ():
        _check_shards(files)
    shards = names and all(SHARD.match(Path(name).stem) for name in names)
    if splits.keys() <= {UNSPLIT} and len(names) != 1 and not shards:
        raise DataError(
            f"data.source: {path} should hold one file, or files or folders named train, val and "
            f"test. It holds {listing(names) or 'none'}."
        )
    return {split or "train": files for split, files in splits.items()}, notes


def _of_kind(names: list[str], kinds: Iterable[Collection[str]]) -> list[str]:
    """Files that only describe a data set count if there are no others."""
    paths = sorted(path for path in map(Path, names) if path.name[0] != "~")
    for candidates in ([path for path in paths if path.name.lower() not in ABOUT], paths):
        for kind in kinds:
            if found := [str(path) for path in candidates if path.suffix.lower() in kind]:
                return found
    return []


def find_shards(source: Path, names: list[str], *, whole: bool = False) -> Found:
    """A file, or the `names` in a folder, where each split must be one set with all its shards."""
    root, names = (source, names) if source.is_dir() else (source.parent, [source.name])
    if _is_lone(names, whole) and default_split(root) == "train":
        return {"train": [root / names[0]]}, []
    splits, notes = group_splits(root, names)
    check_one_set(root, [(split, key) for split, key in map(place, names) if split in splits])
    if source.is_dir():
        for files in splits.values():
            _check_shards(files)
    return {split or default_split(root): files for split, files in splits.items()}, notes


def check_one_set(root: Path, places: Collection[tuple[str, str]]) -> None:
    for split in sorted({split for split, _ in places}):
        if len(keys := {Path(key) for other, key in places if other == split}) > 1:
            split = split or default_split(root)
            raise DataError(
                f"{root} holds more than one {split} set: {listing(sorted(keys))}. "
                f"Point data.source at one, or put those that belong together in a folder {split}/."
            )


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
