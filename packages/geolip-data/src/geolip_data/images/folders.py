"""Image files in a folder for each class, with or without a folder for each split above them."""

from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

import numpy as np

from geolip_data.core.errors import DataError, listing
from geolip_data.core.labels import fold, tidy
from geolip_data.core.layout import (
    SPLITS,
    check_one_set,
    default_split,
    list_files,
    place,
    split_named,
    words_in,
)
from geolip_data.core.reading import Reading
from geolip_data.core.source import Fetch, Source
from geolip_data.labelled.gathering import gather
from geolip_data.labelled.parts import Part
from geolip_data.tables.table import Table

COMMON_SUFFIXES = (".bmp", ".gif", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp")
SUFFIXES = (*COMMON_SUFFIXES, ".jfif", ".pbm", ".pgm", ".ppm")


def is_image(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def images_in(folder: Path) -> list[Path]:
    """The image files in a folder and its subfolders, sorted."""
    if images := [folder / name for name in list_files(folder) if is_image(name)]:
        return images
    raise DataError(f"{folder} holds no image files ({', '.join(SUFFIXES)}).")


def files_at(root: Path, names: list[str]) -> Fetch:
    return lambda numbers: ((str(root / names[n]), root / names[n]) for n in numbers)


def read_folders(root: Path, files: list[str], reading: Reading, leaves: bool) -> Source:
    """`files` are those that `list_files` found under `root`."""
    images = [name for name in files if is_image(name)]
    if not images:
        found = f" It holds {listing(files, most=3)}." if files else ""
        raise DataError(f"data.source: {root} holds no images and no .parquet files.{found}")
    splits = _split_folders(root, images)
    members: dict[str, dict[str, str]] = defaultdict(dict)  # each file's folder within its split
    skipped = defaultdict(list)
    for name in files:
        prefix = next((prefix for prefix in splits if name.startswith(prefix)), None)
        folder = name.removeprefix(prefix or "").rpartition("/")[0]
        if not is_image(name):
            skipped["not of a known image type"].append(name)
        elif prefix is None:
            skipped["outside the splits' class folders"].append(name)
        elif not folder:
            skipped["in no class folder"].append(name)
        else:
            members[prefix][name] = folder
    if not members:
        raise DataError(
            f"data.source: the images of {root} are in no class folder. Put each in a folder "
            f"named for its class, as in {root / 'cat' / Path(images[0]).name}, or list them in a "
            "metadata.csv with the columns file_name and label."
        )
    notes = [
        f"Skipped {len(names):,} as {reason}: {listing(names, most=3)}."
        for reason, names in skipped.items()
    ]
    folders = [set(found.values()) for found in members.values()]
    classes = _classes(folders, leaves, (reading.like or {}).get("classes", ()), notes)
    parts = []
    for prefix in sorted(members, key=lambda prefix: splits[prefix] != "train"):
        names, labels = list(members[prefix]), [classes[f] for f in members[prefix].values()]
        table = Table(root / prefix, ["folder"], [labels], np.arange(len(names)), unit="image")
        parts.append(Part(splits[prefix], table, 0, files_at(root, names)))
    return replace(gather(root, parts, reading, notes, target="class"), skips_broken=True)


def _classes(
    splits: list[set[str]], leaves: bool, known: Collection[str], notes: list[str]
) -> dict[str, str]:
    """The class of each split's folders. A name that one split has twice keeps its path."""
    tops = {folder: folder.partition("/")[0] for folders in splits for folder in folders}
    ends = {folder: folder.rpartition("/")[2] for folder in tops}
    for folders in splits:
        uses = Counter(folder.rpartition("/")[2] for folder in set(map(fold, folders)))
        ends |= {f: f for f in tops if uses[fold(ends[f])] > 1 or tidy(f) in known}
    if leaves:
        return ends
    outer, inner = (len(set(map(fold, names.values()))) for names in (tops, ends))
    if inner > outer:
        notes.append(
            f"The class folders are nested: the {outer:,} outermost are the classes, and "
            f"data.classes=leaves takes the {inner:,} innermost."
        )
    return tops


def _split_folders(root: Path, images: list[str]) -> dict[str, str]:
    """The split of each folder that holds class folders, by the start of its files' paths."""
    folders = {name[: name.rindex("/") + 1] for name in images if "/" in name}
    tops = {folder.partition("/")[0] for folder in folders}
    places = {folder: place(folder) for folder in folders}
    for depth in (1, 2):  # at the top, or else in an archive's own top folder
        inside = {f: (s, key) for f, (s, key) in places.items() if s and key.count("/") == depth}
        if depth == 2 and len(tops) > 1:
            inside = {f: at for f, at in inside.items() if Path(at[1]).name.lower() in SPLITS}
        if depth == 2 and inside and len(tops) > 1:
            raise DataError(
                f"data.source: {root} has splits inside its folders, as in {min(inside)}. Splits "
                "go above classes, as in train/cat."
            )
        # Only a folder of folders is a split: `train` can be a class, beside `car` and `bus`.
        if named := {(split, key) for folder, (split, key) in inside.items() if key != folder}:
            check_one_set(root, named)
            return {key: split for split, key in named}
    if named_alike := _named_alike({f.partition("/")[0] for f in folders if f.count("/") > 1}):
        return named_alike
    if len(tops) > 1 and all(map(split_named, tops)):
        raise DataError(
            f"data.source: {listing(sorted(tops))} in {root} hold no class folders. Put each "
            "image in a folder named for its class, as in train/cat."
        )
    return {"": default_split(root)}


def _named_alike(folders: set[str]) -> dict[str, str]:
    """Folders such as `seg_train` and `seg_test`, which differ only in the word for a split."""
    families: dict[tuple[str, ...], dict[str, str]] = defaultdict(dict)
    for folder in sorted(folders):
        if len(named := [SPLITS[word] for word in words_in(folder) if word in SPLITS]) == 1:
            families[tuple(w for w in words_in(folder) if w not in SPLITS)][f"{folder}/"] = named[0]
    whole = (f for f in families.values() if "train" in f.values() and len(set(f.values())) > 1)
    return next(whole, {})
