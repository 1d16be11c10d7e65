"""A scored file: the input's own columns, and beside them each row's prediction."""

import json
import os
from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain, count
from pathlib import Path
from typing import Any

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
from tqdm import tqdm

from geolip_data import DataError
from geolip_data.core import TABLE_SUFFIXES
from geolip_data.memory import is_frame
from geolip_data.portable import as_cell, read_rows
from geolip_data.predicting import Chunk, InputFile, pieces_of
from geolip_data.reading import MUTANT_COLUMNS, Reading
from geolip_data.tables import as_series
from geolip_experiments.console import say
from geolip_experiments.errors import UserError
from geolip_experiments.files import replacing
from geolip_experiments.predictor import Predictor
from geolip_experiments.spreadsheets import to_csv
from geolip_experiments.tasks import Supervised, as_user_error, reading_of

MOST_VALUES = 20_000  # probabilities that are held at a time


def write_scored(model: Predictor, inputs: Any, path: Path, force: bool) -> dict[str, Any]:
    """The file appears only when it is whole."""
    given = list(inputs) if isinstance(inputs, list | tuple | Iterator) else [inputs]
    files = [Path(each) for each in given if isinstance(each, str | Path) and os.path.isfile(each)]  # noqa: PTH113
    if path.exists() and any(map(path.samefile, files)):
        raise UserError(f"{path} is the input. Choose another --output.")
    if path.is_dir() or (path.exists() and not force):
        raise UserError(f"{path} exists already. Choose another --output, or add --force.")
    tables = [file for file in files if file.suffix.lower() in TABLE_SUFFIXES]
    if tables and len(given) > 1:
        raise UserError(f"A scored file has the columns of one table. Give {tables[0]} alone.")
    if classes := model.info.get("classes"):
        model = model.changed({"predict.top_k": len(classes)})
    with as_user_error():
        total, chunks = _chunks(model, given if isinstance(inputs, Iterator) else inputs, tables)
        if not total:
            raise UserError("There is no input to predict from.")
        with replacing(path) as partial, tqdm(None, "Scoring", total, unit=" rows") as bar:
            scorer = _Scorer(model, bar)
            if path.suffix.lower() == ".parquet":
                _write_parquet(scorer.tables(chunks), partial)
            else:
                _write_csv(scorer.tables(chunks), partial, _dialect(chunks))
            scorer.check_any_answer(total)
    return {"path": str(path), "rows": total, "unanswered": scorer.unanswered}


def _chunks(model: Predictor, inputs: Any, tables: list[Path]) -> tuple[int, Iterable[Chunk]]:
    """Only the built-in tasks for labelled rows can stream."""
    task = model.task
    if tables and isinstance(task, Supervised):
        return (file := task.input_file(tables[0])).count, file
    named = model.read_inputs(inputs)
    names = [str(index if name is None else name) for index, (name, _) in enumerate(named)]
    original, rows = pa.table({"input": list(map(as_cell, names))}), [raw for _, raw in named]
    if isinstance(task, Supervised) and not task.lone and rows:
        raws, rows = rows, read_rows(rows, model.info, task.notation)  # one cell explains others
        columns = None if isinstance(raws[0], Mapping) else list(task.columns)
        original = _as_table(pd.DataFrame(raws, columns=columns))
    if is_frame(inputs):
        original = inputs.to_arrow() if hasattr(inputs, "to_arrow") else _as_table(inputs)
    with suppress(DataError):  # the task reads that file in a way of its own
        for table in tables:
            reading = Reading(**reading_of(model.config, None))
            pieces = [each.original for each in pieces_of(table, reading, *MUTANT_COLUMNS)]
            original = pa.concat_tables(pieces) if sum(map(len, pieces)) == len(named) else original
    return len(named), [Chunk(original, names, rows)]


def _as_table(frame: Any) -> pa.Table:
    """A column that mixes types becomes text."""
    if not isinstance(frame, pd.DataFrame):
        return pa.table(frame)
    for name in frame:
        try:
            pa.array(frame[name])
        except pa.ArrowException:
            frame = frame.astype({name: "string"})
    return pa.table(frame)


def _dialect(chunks: Iterable[Chunk]) -> dict[str, Any]:
    """The spreadsheet that wrote the input expects its BOM, its semicolons and its decimal mark."""
    if not isinstance(chunks, InputFile):
        return {}
    with chunks.path.open("rb") as file:
        own = {"encoding": "utf-8-sig" if file.read(3) == BOM_UTF8 else "utf-8"}
    marks = {"separator": ";", "decimal_comma": chunks.notation.shown == {","}}
    return own | (marks if chunks.notation.separator == ";" else {})


class _Scorer:
    def __init__(self, model: Predictor, bar: Any) -> None:
        self.model, self.bar, self.unanswered, self.first_error = model, bar, 0, ""
        self.types: dict[str, Any] = {}
        self.labels = model.info.get("classes") or model.info.get("labels") or []

    def tables(self, chunks: Iterable[Chunk]) -> Iterator[pa.Table]:
        """The first row with an answer shows which columns there are."""
        waiting, names = [], None
        for original, rows in self._answers(chunks):
            waiting.append((original, rows))
            if not self.types:
                first = next((row for row in rows if "error" not in row), None)
                if first is None:
                    continue
                kinds = {bool: pa.bool_(), int: pa.float64(), float: pa.float64()}
                self.types = {key: kinds.get(type(v), pa.string()) for key, v in first.items()}
                self.types["error"] = pa.string()
            for table, answers in waiting:
                names = names or [*table.column_names, *_beside(table.column_names, self.types)]
                own = [pa.array([a.get(k) for a in answers], t) for k, t in self.types.items()]
                yield pa.table([*table.columns, *own], names, metadata=table.schema.metadata)
            waiting.clear()

    def check_any_answer(self, total: int) -> None:
        if self.unanswered == total:
            raise UserError(self.first_error)
        if self.unanswered:
            count = f"{self.unanswered:,} of {total:,} rows have no answer"
            say(f"{count}, and `error` says why. The first is {self.first_error}", "yellow")

    def _answers(self, chunks: Iterable[Chunk]) -> Iterator[tuple[pa.Table, list[dict[str, Any]]]]:
        step = max(256, MOST_VALUES // (len(self.labels) + 2))
        for original, names, inputs in chunks:
            for some in (slice(start, start + step) for start in range(0, len(inputs), step)):
                answers = self.model.answer_each(inputs[some])
                for name, answer in zip(names[some], answers, strict=True):
                    if "error" in answer:
                        self.unanswered += 1
                        self.first_error = self.first_error or f"{name}: {answer['error']}"
                self.bar.update(len(answers))
                yield original[some], list(map(self._flat, answers))

    def _flat(self, answer: dict[str, Any]) -> dict[str, Any]:
        chief = next((key for key in ("label", "value") if key in answer), None)
        row = {"prediction": answer.pop(chief)} if chief else {}
        if isinstance(answer.get("labels"), list):
            row["prediction"] = ";".join(map(str, answer.pop("labels")))
        chances = {each["label"]: each["probability"] for each in answer.pop("top", ())}
        if chances := chances or answer.pop("probabilities", None):
            answer.pop("probability", None)
            row |= {f"probability_{label}": chances[label] for label in self.labels or chances}
        if "interval" in answer:
            row["interval_low"], row["interval_high"] = answer.pop("interval")
        plain = str | float | int | None
        return row | {k: v if isinstance(v, plain) else json.dumps(v) for k, v in answer.items()}


def _beside(taken: Sequence[str], names: Iterable[str]) -> Iterator[str]:
    """The input's columns keep their names, so a new one that has the same gets a number."""
    for name in names:
        choices = chain([name], (f"{name}_{number}" for number in count(2)))
        if (free := next(each for each in choices if each not in taken)) != name:
            say(f"The input has a column {name} of its own, so the new one is {free}.")
        yield free


def _write_parquet(tables: Iterator[pa.Table], path: Path) -> None:
    for first in tables:
        with pq.ParquetWriter(path, first.schema) as writer:
            for table in chain([first], tables):
                writer.write_table(table)


def _write_csv(tables: Iterator[pa.Table], path: Path, dialect: dict[str, Any]) -> None:
    with path.open("w", encoding=dialect.pop("encoding", "utf-8"), newline="") as file:
        for number, table in enumerate(tables):
            if not number:
                file.write(
                    to_csv(pl.DataFrame([table.column_names], orient="row"), False, **dialect)
                )
            columns = map(_as_text, table.column_names, map(as_series, table.columns))
            file.write(
                to_csv(pl.DataFrame({str(n): c for n, c in enumerate(columns)}), False, **dialect)
            )


def _as_text(name: str, cells: pl.Series) -> pl.Series:
    if cells.dtype in (pl.Categorical, pl.Enum):
        return cells.cast(pl.String)
    if not (cells.dtype.is_nested() or cells.dtype in (pl.Binary, pl.Duration)):
        return cells

    def plain(value: Any) -> str:
        if isinstance(value, bytes):
            raise UserError(f"A CSV cannot hold the bytes in {name}. End --output in .parquet.")
        return str(value)

    texts = (None if c is None else json.dumps(c, default=plain) for c in cells.to_list())
    return pl.Series(texts, dtype=pl.String)
