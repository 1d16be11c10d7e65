"""Image files whose labels are in a `metadata.csv`, as in Hugging Face's image folders."""

import posixpath
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from geolip_data.core.errors import DataError, listing
from geolip_data.core.layout import TABLE_SUFFIXES, default_split, is_image, place
from geolip_data.core.names import tidy
from geolip_data.core.rows import SPLITS, Source, objects
from geolip_data.reading import LABEL_NAMES, Reading
from geolip_data.sources.gathering import gather
from geolip_data.sources.parts import Part

FILE_COLUMNS = ("file_name", "filename", "file", "path", "image", "image_path")


def is_metadata(name: str) -> bool:
    return Path(name).stem.lower() == "metadata" and name.lower().endswith(TABLE_SUFFIXES)


def read_metadata(root: Path, files: list[str], reading: Reading) -> Source | None:
    """None if no such table labels the images, which then go by their folders."""
    paths: dict[str, list[Path]] = {}
    for name in (n for n in files if is_metadata(n) and not n.endswith(reading.not_metadata)):
        paths.setdefault(place(name)[0] or default_split(root), []).append(root / name)
    images = {tidy(name): name for name in files if is_image(name)}
    in_folders = len({posixpath.dirname(name) for name in images}) > sum(map(len, paths.values()))
    may_fall_back = in_folders and not (reading.label_column or reading.group_column)
    parts: list[Part] = []
    unlisted = dict(images)
    try:
        splits, hints = sorted(paths, key=SPLITS.index), (*LABEL_NAMES, *FILE_COLUMNS)
        tables = [(split, reading.table(path, *hints)) for split in splits for path in paths[split]]
    except DataError:
        if may_fall_back:
            return None
        raise
    for split, table in tables:
        column = table.find("the column of file names", None, FILE_COLUMNS)
        labelled = reading.label_column or set(LABEL_NAMES) & set(map(str.lower, table.names))
        wanted = labelled or reading.group_column or reading.split_column
        if column is None or (in_folders and not wanted and not parts):
            return None
        folder, names = table.path.parent.relative_to(root).as_posix(), []
        for row, cell in enumerate(table.text(column)):
            name = tidy(posixpath.normpath(posixpath.join(folder, cell.replace("\\", "/"))))
            if name not in images and may_fall_back:
                return None
            if name not in images:
                raise DataError(f"{table.where(row)}: {root} holds no image {name!r}.")
            if unlisted.pop(name, None) is None:
                raise DataError(f"{table.where(row)}: {name!r} is listed twice.")
            names.append(images[name])
        if in_folders and not labelled:
            folders = pl.Series([Path(name).parent.name for name in names])
            table = replace(table, names=[*table.names, "label"], columns=[*table.columns, folders])
        table = replace(table, held={column: ("image", objects([root / name for name in names]))})
        # One table at the top may list the files of all the splits' folders.
        own = [place(name, by_name=False)[0] or split for name in names]
        parts.append(Part(split, table, np.array(own)))
    listed = {place(name, by_name=False)[0] for name in images.keys() - unlisted.keys()}
    if may_fall_back and {place(name, by_name=False)[0] for name in unlisted} - {"", *listed}:
        return None  # a whole split has no table
    tables_read = listing(part.table.path.relative_to(root) for part in parts)
    notes = [f"Read by {tables_read}, whose labels, if it has any, come before those of folders."]
    if unlisted:
        notes.append(f"Skipped {len(unlisted):,} as not listed there: {listing(unlisted, most=3)}.")
    lost = sum(place(name, by_name=False)[0] in ("", "train") for name in unlisted)
    return gather(root, parts, reading, notes, lost) if parts else None
