"""Image files in a folder for each class, with or without a folder for each split above them."""

from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path

from geolip_data.core.errors import DataError, listing
from geolip_data.core.layout import (
    SPLITS,
    check_one_set,
    default_split,
    is_image,
    place,
    split_named,
    words_in,
)
from geolip_data.core.names import fold, tidy
from geolip_data.core.rows import Source, objects
from geolip_data.reading import Reading
from geolip_data.sources.gathering import gather
from geolip_data.sources.parts import Part
from geolip_data.tables import Table

UNREADABLE = (".heic", ".heif", ".avif", ".jxl", ".jp2", ".svg", ".dng", ".cr2", ".nef", ".dcm")


def read_folders(root: Path, files: list[str], reading: Reading) -> Source:
    """`files` are those that `list_files` found under `root`."""
    if not (images := [name for name in files if is_image(name)]):
        found = f" It holds {listing(files, most=3)}." if files else ""
        raise DataError(f"data.source: {root} holds no images and no .parquet files.{found}")
    while (top := _wrapper(images, reading)) and not split_named(top):
        root, images = root / top, [name.removeprefix(f"{top}/") for name in images]
        files = [name.removeprefix(f"{top}/") for name in files if name.startswith(f"{top}/")]
    splits, wrappers = {}, set()
    for prefix, split in sorted(
        _split_folders(root, images).items(), key=lambda f: f[1] != "train"
    ):
        inside = [name.removeprefix(prefix) for name in images if name.startswith(prefix)]
        while (top := _wrapper(inside, reading)) and (
            split == "train"
            or top in wrappers
            or place(f"{top}.png")[0]
            or prefix.endswith(f"{top}/")
        ):
            wrappers.add(top)
            prefix, inside = f"{prefix}{top}/", [name.removeprefix(f"{top}/") for name in inside]
        splits[prefix] = split
    members: dict[str, dict[str, str]] = defaultdict(dict)  # each file's folder within its split
    skipped, lost = defaultdict(list), sum(name.lower().endswith(UNREADABLE) for name in files)
    for name in files:
        start = next((prefix for prefix in splits if name.startswith(prefix)), None)
        folder = name.removeprefix(start or "").rpartition("/")[0]
        if not is_image(name):
            skipped["not of a known image type"].append(name)
        elif start is None:
            skipped["outside the splits' class folders"].append(name)
        elif not folder:
            skipped["in no class folder"].append(name)
            lost += splits[start] == "train"
        else:
            members[start][name] = folder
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
    classes, parts = _classes(root, [set(each.values()) for each in members.values()], reading), []
    for prefix in sorted(members, key=lambda prefix: splits[prefix] != "train"):
        names, labels = list(members[prefix]), [classes[f] for f in members[prefix].values()]
        held = {0: ("image", objects([root / name for name in names]))}
        table = Table.of(root / prefix, {"image": names, "label": labels}, held=held)
        parts.append(Part(splits[prefix], replace(table, unit="image")))
    plain = replace(reading, target=reading.target or "class", label_column=None, text_column=None)
    return gather(root, parts, plain, notes, lost)


def _wrapper(images: list[str], reading: Reading) -> str | None:
    """A folder that holds all of the class folders, as an archive's own does."""
    tops = {name.partition("/")[0] for name in images}
    is_deep = len(tops) == 1 and all(name.count("/") > 1 for name in images)
    return top if is_deep and (top := tops.pop()) not in reading.known_labels else None


def _classes(root: Path, splits: list[set[str]], reading: Reading) -> dict[str, str]:
    """The class of each split's folders. A name that one split has twice keeps its path."""
    known = reading.known_labels
    tops = {folder: folder.partition("/")[0] for folders in splits for folder in folders}
    ends = {folder: folder.rpartition("/")[2] for folder in tops}
    for folders in splits:
        uses = Counter(folder.rpartition("/")[2] for folder in set(map(fold, folders)))
        ends |= {f: f for f in tops if uses[fold(ends[f])] > 1 or tidy(f) in known}
    outer, inner = (len(set(map(fold, names.values()))) for names in (tops, ends))
    if reading.classes is None and inner > outer and not known:
        raise DataError(
            f"The folders of {root} are nested. Set data.classes=top for the {outer:,} outermost "
            f"({listing(sorted(set(tops.values())), 3)}), or data.classes=leaves for the "
            f"{inner:,} innermost ({listing(sorted(set(ends.values())), 3)})."
        )
    is_inner = reading.classes is None and known and not set(tops.values()) & set(known)
    return ends if reading.classes == "leaves" or is_inner else tops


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
