"""Which task a source holds, from the names of its files and a glance at one of them."""

import re
from collections import Counter
from pathlib import Path

from geolip_data import BUILT_IN
from geolip_data.images import IMAGE_COLUMNS, is_image, list_files
from geolip_data.protein import FASTA_SUFFIXES, MUTANT_COLUMNS
from geolip_data.sequences import arrays as _arrays
from geolip_data.tables import table as _table
from geolip_experiments.errors import UserError, did_you_mean
from geolip_experiments.tasks import as_user_error

# Each task, and the preset that says how to train it.
PRESETS = {
    "images": "images",
    "text": "text",
    "language": "shakespeare",
    "sequences": "sequences",
    "protein": "protein",
}
PROSE = (".txt", ".md")
MAJORITY = 10  # times as many files as of any other kind
GLANCE = 2**16  # bytes


def recognise(source: str) -> str:
    if source in BUILT_IN:
        return "images"
    if not source or not (path := Path(source).expanduser()).exists():
        raise UserError(
            f"{source!r} is no file or folder, and none of {', '.join(BUILT_IN)}."
            f"{did_you_mean(source, BUILT_IN)}"
        )
    with as_user_error():
        files = [path / name for name in list_files(path)] if path.is_dir() else [path]
    tables = [f for f in files if f.suffix.lower() in _table.SUFFIXES and not _is_prose(f)]
    found = Counter(
        images=sum(is_image(file.name) for file in files),
        sequences=sum(file.suffix.lower() in _arrays.SUFFIXES for file in files),
    )
    if tables:
        telling = min(tables, key=lambda file: file.suffix.lower() == ".json")  # often metadata
        fasta = any(file.suffix.lower() in FASTA_SUFFIXES for file in files)
        found["protein" if fasta else _table_task(telling)] += len(tables)
    (task, count), (other, rest) = found.most_common(2)
    if count and count >= MAJORITY * rest:
        return task
    if count:
        raise UserError(f"{source} has files for both {task} and {other}. Choose with --task.")
    if any(map(_is_prose, files)):
        raise UserError(
            f"Say what {source} is for: --task language models its characters, and --task text "
            "classifies rows that have a label."
        )
    raise UserError(
        f"{source} holds no images, tables or arrays by the names of its files. "
        f"Give --task, which is one of {', '.join(PRESETS)}."
    )


def _is_prose(file: Path) -> bool:
    return file.suffix.lower() in PROSE


def _table_task(file: Path) -> str:
    import polars as pl

    try:
        if file.suffix.lower() == ".parquet":
            names = {name.strip().lower() for name in pl.read_parquet_schema(file)}
            if names & set(IMAGE_COLUMNS):
                return "images"
            return "protein" if names & set(MUTANT_COLUMNS) and "text" not in names else "text"
        with file.open(encoding="utf-8-sig", errors="replace") as text:
            head = text.read(GLANCE)
    except (OSError, pl.exceptions.PolarsError) as error:
        raise UserError(f"Cannot read {file}: {error}") from None
    cells = {cell.strip().upper() for cell in re.split(r'[,;|\t\n":]', head)}
    variants = any(re.fullmatch(r"[A-Z]\d+[A-Z]", cell) for cell in cells)
    return "protein" if variants and cells & set(map(str.upper, MUTANT_COLUMNS)) else "text"
