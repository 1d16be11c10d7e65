"""Image files in a folder for each class, with or without a folder for each split above them."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from geolip_data.core.errors import DataError, listing
from geolip_data.core.layout import SPLITS, check_one_set, default_split, list_files, place
from geolip_data.core.source import Rows, Source, in_order, tidy

COMMON_SUFFIXES = (".bmp", ".gif", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp")
SUFFIXES = (*COMMON_SUFFIXES, ".jfif", ".pbm", ".pgm", ".ppm")


def is_image(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def images_in(folder: Path) -> list[Path]:
    """The image files in a folder and its subfolders, sorted."""
    if images := [folder / name for name in list_files(folder) if is_image(name)]:
        return images
    raise DataError(f"{folder} holds no image files ({', '.join(SUFFIXES)}).")


def read_folders(root: Path, files: list[str]) -> Source:
    """`files` are those that `list_files` found under `root`."""
    images = [name for name in files if is_image(name)]
    if not images:
        found = f" It holds {listing(files, most=3)}." if files else ""
        raise DataError(f"data.source: {root} holds no images and no .parquet files.{found}")
    folders = _split_folders(root, images)
    members: dict[str, list[tuple[str, str]]] = defaultdict(list)
    skipped = defaultdict(list)
    for name in files:
        prefix = next((prefix for prefix in folders if name.startswith(prefix)), None)
        label, inside, _ = name.removeprefix(prefix or "").partition("/")
        if not is_image(name):
            skipped["not of a known image type"].append(name)
        elif prefix is None:
            skipped["outside the splits' class folders"].append(name)
        elif not inside:
            skipped["in no class folder"].append(name)
        else:
            members[prefix].append((name, label))
    if not members:
        raise DataError(
            f"data.source: the images of {root} are in no class folder. Put each in a folder "
            f"named for its class, as in {root / 'cat' / Path(images[0]).name}."
        )
    splits = {folders[prefix]: _rows(root, prefix, found) for prefix, found in members.items()}
    notes = tuple(
        f"Skipped {len(names):,} as {reason}: {listing(names, most=3)}."
        for reason, names in skipped.items()
    )
    classes = in_order(splits["train"].labels) if "train" in splits else []
    return Source(splits, classes, notes, skips_broken=True)


def _split_folders(root: Path, images: list[str]) -> dict[str, str]:
    """The split of each folder that holds class folders, by the start of its files' paths."""
    folders = {name[: name.rindex("/") + 1] for name in images if "/" in name}
    tops = {folder.partition("/")[0] for folder in folders}
    places = {folder: place(folder) for folder in folders}
    for depth in (1, 2):  # at the top, or else in an archive's own top folder
        inside = {f: (s, key) for f, (s, key) in places.items() if s and key.count("/") == depth}
        if depth == 2 and inside and len(tops) > 1:
            raise DataError(
                f"data.source: {root} has splits inside its folders, as in {min(inside)}. Splits "
                "go above classes, as in train/cat."
            )
        # Only a folder of folders is a split: `train` can be a class, beside `car` and `bus`.
        if named := {(split, key) for folder, (split, key) in inside.items() if key != folder}:
            check_one_set(root, named)
            return {key: split for split, key in named}
    if len(tops) > 1 and all(top.lower() in SPLITS for top in tops):
        raise DataError(
            f"data.source: {listing(sorted(tops))} in {root} hold no class folders. Put each "
            "image in a folder named for its class, as in train/cat."
        )
    return {"": default_split(root)}


def _rows(root: Path, prefix: str, members: list[tuple[str, str]]) -> Rows:
    names = [name for name, _ in members]
    classes = {folder: tidy(folder) for folder in {folder for _, folder in members}}
    labels = np.array([classes[folder] for _, folder in members], dtype=object)

    def fetch(numbers: np.ndarray) -> Iterator[tuple[str, Path]]:
        return ((str(path), path) for path in (root / names[number] for number in numbers))

    return Rows(str(root / prefix), np.arange(len(names)), labels, fetch)
