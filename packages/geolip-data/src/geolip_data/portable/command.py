"""The command of an ONNX export, which reads texts, images and tables of text."""

import argparse
import csv
import json
import os
import re
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from geolip_data.core.errors import DataError, listing
from geolip_data.core.files import json_records, read_text
from geolip_data.core.limits import MAX_CELL
from geolip_data.portable.cells import RowReader, has_own_header, lone_kind
from geolip_data.portable.predictions import answered
from geolip_data.portable.runtime import Model

TABLES = (".csv", ".tsv", ".txt", ".jsonl", ".ndjson")
UNREAD = (".parquet", ".xlsx", ".json", ".npz", ".npy")
TITLES = 20  # lines that may stand above a header


def main(model: Model) -> None:
    parser = argparse.ArgumentParser(description="Print a prediction for each input, as JSON.")
    parser.add_argument("inputs", nargs="+", help=f"texts, images, or files: {' '.join(TABLES)}")
    parser.add_argument("--top-k", type=int, help="also give so many of the likeliest labels")
    given = parser.parse_args()
    if given.top_k is not None and given.top_k < 1:
        parser.error("--top-k is at least 1")
    try:
        named = [each for argument in given.inputs for each in read_inputs(model, argument)]
    except DataError as error:
        parser.exit(2, f"Error: {error}\n")
    predict = partial(model.predict, top_k=given.top_k)
    found = answered(predict, [raw for _, raw in named], DataError)
    if found and all("error" in answer for answer in found):
        parser.exit(2, f"Error: {named[0][0]}: {found[0]['error']}\n")
    rows = [{"input": name} | answer for (name, _), answer in zip(named, found, strict=True)]
    sys.stdout.write(json.dumps({"predictions": rows}, indent=2) + "\n")


def read_inputs(model: Model, argument: str) -> Iterator[tuple[str, Any]]:
    """Each input that an argument stands for, with its name."""
    kind, path = lone_kind(model.info), Path(argument)
    is_file = os.path.isfile(argument)  # noqa: PTH113
    is_path = is_file or " " not in argument or argument.startswith(("./", "../", "/", "~/"))
    suffix = path.suffix.lower() if is_path else ""
    is_itself = kind == "image" or (kind == "text" and not (is_file and suffix))
    if suffix in UNREAD or not (suffix in TABLES or is_itself):
        raise DataError(
            f"{argument} is none of {', '.join(TABLES)}. Save its rows as one of these."
        )
    if suffix not in TABLES:
        yield argument, argument
    elif suffix == ".txt" and kind == "text" and not has_own_header(path, model.info):
        yield from ((line, line) for line in read_text(path).removesuffix("\n").split("\n"))
    else:
        rows, separator = _rows(path, model)
        columns = [[row[place] for row in rows.values()] for place in range(len(model.columns))]
        for column, cells in zip(model.info["columns"], columns, strict=True):
            if column["kind"] == "image":
                cells[:] = [path.parent / str(cell).strip() if cell else None for cell in cells]
        reader = RowReader(model.info, model.notation(separator))
        reader.see(columns)
        reader.settle(path)
        for line, row in zip(rows, reader.read(columns), strict=True):
            yield f"{path.name}:{line}", row[0] if kind and not isinstance(row, DataError) else row


def _rows(path: Path, model: Model) -> tuple[dict[int, list[Any]], str]:
    """A model of one text or image also takes it from a column of that name."""
    read = _json_lines if "json" in path.suffix.lower() else _delimited
    try:
        found = read(path, model.columns)
    except DataError as error:
        if not (kind := lone_kind(model.info)):
            raise
        try:
            found = read(path, [kind])
        except DataError:
            raise error from None
    if not found[0]:
        raise DataError(f"{path} has a header and no rows.")
    return found


def _delimited(path: Path, columns: list[str]) -> tuple[dict[int, list[str]], str]:
    """The wanted cells by line, and the separator: the one with which a line names all columns."""
    csv.field_size_limit(MAX_CELL)
    lines, wanted = re.findall(r".*\n|.+", read_text(path)), [name.lower() for name in columns]
    separators = "\t,;|" if path.suffix.lower() == ".tsv" else ",;\t|"
    for start, separator in ((n, mark) for n in range(TITLES) for mark in separators):
        header = next(csv.reader(lines[start : start + 1], delimiter=separator), [])
        if set(wanted) <= set(names := [name.strip().lower() for name in header]):
            break
    else:
        raise DataError(f"{path} needs a header with the columns {listing(columns, 100)}.")
    if twice := [name for name in wanted if names.count(name) > 1]:
        raise DataError(f"{path} has two columns named {twice[0]}. Rename one.")
    reader = csv.reader(lines[start + 1 :], delimiter=separator, strict=True, skipinitialspace=True)
    rows, line = {}, start + 2
    try:
        for cells in reader:
            if any(map(str.strip, cells[len(names) :])):
                raise csv.Error(f"{len(cells)} columns, where {len(names)} were expected")
            if (len(names) == 1 or any(map(str.strip, cells))) and cells != header:
                rows[line] = [(cells + [""] * len(names))[names.index(name)] for name in wanted]
            line = start + 2 + reader.line_num
    except csv.Error as error:
        raise DataError(f"{path}, line {line}: {error}.") from None
    return rows, separator


def _json_lines(path: Path, columns: list[str]) -> tuple[dict[int, list[Any]], str]:
    rows, seen = {}, set[str]()
    for line, written in json_records(path, read_text(path).split("\n")):
        record = {key.strip().lower(): value for key, value in written.items()}
        rows[line] = [record.get(name.lower()) for name in columns]
        seen |= record.keys()
    if absent := [name for name in columns if name.lower() not in seen]:
        raise DataError(f"{path} lacks {listing(absent)}.")
    return rows, ""
