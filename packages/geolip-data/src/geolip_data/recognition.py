"""Which task's preset suits some files, by what they hold."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from geolip_data.core import arrays
from geolip_data.core.errors import DataError
from geolip_data.core.layout import ARRAY_SUFFIXES, TABLE_SUFFIXES
from geolip_data.reading import LABEL_NAMES, Reading
from geolip_data.sources.parts import read_labelled
from geolip_data.sources.roles import classify


def kinds_of_files(files: Sequence[Path]) -> Counter[str]:
    """How many of the files suit each task's preset, by the first array and the first table."""
    stacked = [file for file in files if file.suffix.lower() in ARRAY_SUFFIXES]
    tables = [file for file in files if file.suffix.lower() in set(TABLE_SUFFIXES) - {".txt"}]
    tables.sort(key=lambda file: (file.suffix.lower() == ".json", "train" not in file.name.lower()))
    found = Counter[str]()
    if stacked:
        found[_task_of_arrays(stacked[0])] += len(stacked)
    if tables:
        found[_task_of_table(tables[0])] += len(tables)
    return found


def _task_of_arrays(path: Path) -> str:
    features = arrays.outline(path)["features"]
    if features.ndim == 4 or (features.ndim == 3 and features.dtype == np.uint8):
        return "images"
    return "table" if features.ndim == 2 else "sequences"


def _task_of_table(path: Path) -> str:
    try:
        table = read_labelled(path, Reading())
    except DataError:
        if path.suffix.lower() == ".parquet":
            raise
        return "text"  # whose reading then says what is wrong, by the user's settings
    free = [i for i, name in enumerate(table.names) if name.lower() not in LABEL_NAMES]
    kinds = {kind for kind, why in classify(table, free, "table").values() if not why}
    tasks = {"image": "images", "text": "text", "vector": "sequences"}
    return next((task for kind, task in tasks.items() if kind in kinds), "table")
