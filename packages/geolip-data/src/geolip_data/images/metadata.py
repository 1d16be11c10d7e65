"""Image files whose labels are in a `metadata.csv`, as in Hugging Face's image folders."""

import posixpath
from dataclasses import replace
from pathlib import Path

import numpy as np

from geolip_data.core.errors import DataError, listing
from geolip_data.core.labels import tidy
from geolip_data.core.layout import default_split, place
from geolip_data.core.reading import Reading
from geolip_data.core.source import Source
from geolip_data.images.folders import files_at, is_image
from geolip_data.labelled.columns import LABEL_NAMES
from geolip_data.labelled.gathering import gather
from geolip_data.labelled.parts import Part, label_column, read_tables
from geolip_data.tables.table import SUFFIXES

FILE_COLUMNS = ("file_name", "filename", "file", "path", "image", "image_path")


def is_metadata(name: str) -> bool:
    return Path(name).stem.lower() == "metadata" and name.lower().endswith(SUFFIXES)


def read_metadata(root: Path, files: list[str], reading: Reading) -> Source | None:
    """None if no such table labels the images, which then go by their folders."""
    paths: dict[str, list[Path]] = {}
    for name in (
        name for name in files if is_metadata(name) and not name.endswith((".json", ".txt"))
    ):
        paths.setdefault(place(name)[0] or default_split(root), []).append(root / name)
    images = {tidy(name): name for name in files if is_image(name)}
    in_folders = len({posixpath.dirname(name) for name in images}) > sum(map(len, paths.values()))
    may_fall_back = in_folders and not (reading.label_column or reading.group_column)
    parts: list[Part] = []
    unlisted = dict(images)
    try:
        tables = list(read_tables(paths, reading, *FILE_COLUMNS))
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
            folders = [Path(name).parent.name for name in names]
            table = replace(table, names=[*table.names, "label"], columns=[*table.columns, folders])
        label = label_column(table, split, parts, reading, [column])
        fetch, chosen = files_at(root, names), {"file_column": column}
        # One table at the top may list the files of all the splits' folders.
        splits = np.array([place(name, by_name=False)[0] or split for name in names])
        parts.append(Part(split, table, label, fetch, columns=chosen, splits=splits))
    listed = {place(name, by_name=False)[0] for name in images.keys() - unlisted.keys()}
    if may_fall_back and {place(name, by_name=False)[0] for name in unlisted} - {"", *listed}:
        return None  # a whole split has no table
    tables_read = listing(part.table.path.relative_to(root) for part in parts)
    notes = [f"Read by {tables_read}, whose labels, if it has any, come before those of folders."]
    if unlisted:
        notes.append(f"Skipped {len(unlisted):,} as not listed there: {listing(unlisted, most=3)}.")
    return replace(gather(root, parts, reading, notes), skips_broken=True) if parts else None
