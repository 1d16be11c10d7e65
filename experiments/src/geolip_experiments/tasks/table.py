"""Rows of numbers and categories: a linear baseline, and a transformer with a token a column."""

import math
import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from geolip_data import Batch, DataError, Dataset, Split, labelled
from geolip_data.core import Reading
from geolip_data.sequences import SUFFIXES as ARRAY_SUFFIXES
from geolip_data.sequences import outline, read_arrays
from geolip_data.tables import SUFFIXES, Table, as_cell, read_table
from geolip_experiments.config import Config, Role
from geolip_experiments.console import say
from geolip_experiments.tasks._estimators import (
    Fitted,
    FixedLinear,
    boosted_trees,
    linear_models,
    rows_of,
)
from geolip_experiments.tasks._shared import LabelledData, reading_of, tables_among
from geolip_experiments.tasks._supervised import Supervised, linear_head
from geolip_model import build_transformer

MAX_COLUMNS = 1000
CATEGORIES = 250  # of a column. Rarer ones count as a gap.
BINS = 24
LABELS = (*labelled.LABEL_NAMES, "y", "outcome")

Column = dict[str, Any]  # its `name`, and its `categories` or its `mean`, `std` and bins' `edges`


class TableNetwork(nn.Module):
    """It starts as the linear baseline, since its head starts at zero.

    A number's token adds up a vector for each of its column's bins, as far as the number fills it.
    """

    def __init__(self, config: Config, info: dict[str, Any]) -> None:
        super().__init__()
        width, columns = config.model.d_model, info["features"]
        self.features = Features(columns)
        self.linear = FixedLinear(self.features.width, info)
        self.bins = nn.Parameter(0.1 * torch.randn(len(self.features.mean), BINS, width))
        self.codes = nn.Embedding(self.features.codes, width)
        nn.init.normal_(self.codes.weight, std=0.3)
        self.backbone = build_transformer(config.model)
        self.head = linear_head(config, info)
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)

    def forward(self, batch: Batch) -> Tensor:
        filled = torch.einsum("bnk,nkd->bnd", self.features.filled(batch), self.bins)
        tokens = self.codes(self.features.numbered(batch))
        tokens = tokens + F.pad(filled, (0, 0, 0, tokens.shape[1] - filled.shape[1]))
        return self.linear(self.features(batch)) + self.head(self.backbone(tokens).mean(1))


class Features(nn.Module):
    """What a batch's `numbers`, with NaN for a gap, and `categories`, with 0, are made into."""

    mean: Tensor
    std: Tensor
    edges: Tensor
    starts: Tensor

    def __init__(self, columns: list[Column]) -> None:
        super().__init__()
        numeric = [column for column in columns if "mean" in column]
        sizes = [2] * len(numeric) + [1 + len(c["categories"]) for c in columns if "mean" not in c]
        buffers = {key: torch.tensor([c[key] for c in numeric]) for key in ("mean", "std", "edges")}
        buffers["edges"] = buffers["edges"].view(-1, BINS + 1)
        buffers["starts"] = torch.tensor(np.cumsum([0, *sizes[:-1]]).tolist())
        for name, tensor in buffers.items():
            self.register_buffer(name, tensor, persistent=False)
        self.codes, self.width = sum(sizes), len(numeric) + sum(sizes)

    def forward(self, batch: Batch) -> Tensor:
        """For a linear model: standard scores, and a one for each gap and category."""
        scores = ((batch["numbers"] - self.mean) / self.std).nan_to_num(0).clamp(-8, 8)
        ones = scores.new_zeros(len(scores), self.codes).scatter(1, self.numbered(batch), 1.0)
        return torch.cat([scores, ones], 1)

    def numbered(self, batch: Batch) -> Tensor:
        return torch.cat([batch["numbers"].isnan().long(), batch["categories"]], 1) + self.starts

    def filled(self, batch: Batch) -> Tensor:
        above = batch["numbers"][..., None] - self.edges[:, :-1]
        return ((above / self.edges.diff()).clamp(0, 1) - 0.5).nan_to_num(0)


class TableRows(Supervised):
    """Classifies or scores rows of numbers and categories."""

    columns: ClassVar[dict[str, str]] = {}  # each model's are those of its table
    capturable = True
    autotune_preset = "table"

    class Data(LabelledData):
        """How a table's columns are read."""

        ignore_columns: Annotated[list[str | int], Role.READS] = []  # noqa: RUF012
        """Columns that the `table` task must not learn from, by name or by number from 1."""

    def __init__(self, config: Config, info: dict[str, Any]) -> None:
        kinds = {c["name"]: "double" if "mean" in c else "string" for c in info["features"]}
        vars(self)["columns"] = kinds
        super().__init__(config, info)

    @staticmethod
    def load(config: Config, cache: Path, like: dict[str, Any] | None) -> Dataset:
        source, reading = config.data.source, Reading(**reading_of(config, like))
        if source == "digits" and not Path(source).exists():
            raise DataError("The table task needs a table: set data.source=path/to/rows.csv.")
        files, notes = labelled.find_texts(
            source, SUFFIXES, ARRAY_SUFFIXES, whole=reading.is_whole(source)
        )
        columns: list[Column] = like["features"] if like else []
        parts: list[labelled.Part] = []
        for split, table in _tables(files, reading):
            label = labelled.label_column(table, split, parts, reading, usual=LABELS)
            if not columns and label is not None:
                _check_label(table, label, reading, notes)
                ignored = [
                    table.find("data.ignore_columns", str(c)) for c in config.data.ignore_columns
                ]
                columns = _choose(
                    table, [label, *ignored, *labelled.other_columns(table, reading)], notes
                )
            parts.append(_part(split, table, label, columns))
        found = labelled.select(source, labelled.gather(source, parts, reading, notes), reading)
        rows = {name: [row for _, row in each.inputs()] for name, each in found.splits.items()}
        if not like:
            columns = [
                _fit(*pair) for pair in zip(columns, zip(*rows["train"], strict=True), strict=True)
            ]
        splits = {
            name: Split(_tensors(rows[name], columns) | labelled.truth(each.labels, found.classes))
            for name, each in found.splits.items()
        }
        data = Dataset.of(found, splits, like or found.info | {"features": columns})
        return data if like else TableRows.refit(data, cache)

    @classmethod
    def refit(cls, fold: Dataset, cache: Path) -> Dataset:
        layer = _linear(fold).as_layer(fold.info)
        return replace(fold, start={f"linear.{name}": tensor for name, tensor in layer.items()})

    def network(self) -> nn.Module:
        return TableNetwork(self.config, self.info)

    def predict(self, network: nn.Module, inputs: Sequence[Any]) -> list[dict[str, Any]]:
        rows = [self._row(number, raw) for number, raw in enumerate(inputs)]
        split = Split(_tensors(rows, self.info["features"])).to(next(network.parameters()).device)
        return self.answers(torch.cat([*map(network, split.batches(self.config.train.batch_size))]))

    def read_inputs(self, argument: Any) -> list[tuple[str | None, Any]]:
        if not isinstance(argument, str | os.PathLike):
            return [(None, argument)]
        path, reading = Path(argument), Reading(**reading_of(self.config, self.info))
        is_array = path.suffix.lower() in ARRAY_SUFFIXES
        table = _from_arrays(path) if is_array else labelled.read_new_table(path, reading)
        for note in table.notes:
            say(note)
        rows = _rows(table, self.info["features"])
        return [(f"{path.name}:{line}", row) for line, row in zip(table.lines, rows, strict=True)]

    def example(self) -> Any:
        row = [
            c["mean"] if "mean" in c else [*c["categories"], ""][0] for c in self.info["features"]
        ]
        return tuple(row) if len(row) > 1 else row[0]

    def baselines(self, data: Dataset, cache: Path) -> dict[str, dict[str, float]]:
        rows = rows_of(data, lambda b: torch.cat([b["numbers"], b["categories"]], 1), 200_000)
        kinds = sorted("mean" not in column for column in self.info["features"])
        trees = Fitted.best(self.info, rows, boosted_trees(self.info, categorical_features=kinds))
        return {"linear model": _linear(data).metrics, "gradient boosting": trees.metrics}

    @classmethod
    def recognise_files(cls, source: str, files: Sequence[Path]) -> float:
        """Ten times what a task of text makes of a table, unless that is mostly its prose."""
        with suppress(DataError):
            for file in tables_among(files)[:1]:
                table = read_table(file, hints=(*LABELS, *labelled.TEXT_NAMES))
                if set(labelled.TEXT_NAMES) & set(map(str.lower, table.names)):
                    return 0
                cells = [table.text(index)[:1000] for index in range(len(table.names))]
                prose = any(labelled.is_prose(list(filter(None, each))) for each in cells)
                numeric = sum(map(_is_numeric, cells))
                fits = numeric >= 5 or (not prose and (numeric >= 2 or len(cells) > 3))
                return 10 * len(tables_among(files)) if fits else 0
            arrays = [file for file in files if file.suffix.lower() in ARRAY_SUFFIXES]
            return 10 * len(arrays) if arrays and outline(arrays[0])["features"].ndim == 2 else 0
        return 0

    def profile_points(self, batch: Batch) -> tuple[Tensor, Tensor]:
        return Features(self.info["features"])(batch), torch.tensor([len(self.columns)])

    def _row(self, number: int, raw: Any) -> list[Any]:
        """From a dict, or from the cells in the order of the model's columns."""
        names = list(self.columns)
        if isinstance(raw, Mapping):
            named = {str(key).strip().lower(): cell for key, cell in raw.items()}
            if absent := [name for name in names if name.lower() not in named]:
                raise DataError(f"Input {number} lacks {', '.join(absent)}. Give None for a gap.")
            raw = [raw.get(name, named[name.lower()]) for name in names]
        cells = raw.tolist() if hasattr(raw, "tolist") else raw
        cells = list(cells) if isinstance(cells, list | tuple) else [cells]
        if len(cells) != len(names):
            raise DataError(f"Input {number} should have a cell for each of {', '.join(names)}.")
        columns = [[cell] for cell in cells]
        table = Table(Path("The inputs"), names, columns, np.array([number]), unit="row")
        return list(_rows(table, self.info["features"])[0])


def _tables(files: dict[str, list[Path]], reading: Reading) -> Iterator[tuple[str, Table]]:
    if next(iter(files.values()))[0].suffix.lower() not in ARRAY_SUFFIXES:
        return labelled.read_tables(files, reading, *LABELS)
    splits = sorted(files, key=lambda split: split != "train")
    return ((split, _from_arrays(path, reading)) for split in splits for path in files[split])


def _from_arrays(path: Path, reading: Reading | None = None) -> Table:
    arrays = read_arrays(path, reading)
    if (features := arrays.pop("features")).ndim != 2:
        raise DataError(f"{path}: features has the shape {features.shape}, not (rows, columns).")
    columns = {f"x{n}": cells for n, cells in enumerate(features.T)} | arrays
    if any(cells.size != len(features) for cells in columns.values()):
        raise DataError(f"{path}: each array needs one item for each row of features.")
    cells = [each.ravel().tolist() for each in columns.values()]
    return Table(path, list(columns), cells, np.arange(len(features)), unit="row")


def _check_label(table: Table, label: int, reading: Reading, notes: list[str]) -> None:
    """Any column of a table could be the label, so a guess needs more than recurring values."""
    names = [name.lower() for name in table.names]
    is_named = names[label] in LABELS and not (names[label] == "y" and "x" in names)
    if not (reading.label_column or is_named or label == len(names) - 1):
        raise DataError(f"{table.path}: set data.label_column to one of {', '.join(table.names)}.")
    notes.append(f"The label is the column {table.names[label]!r}.")


def _is_numeric(cells: list[str]) -> bool:
    """A few words among many different numbers are taken for mistakes, which reading names."""
    given = [cell for cell in cells if cell.lower() not in labelled.NO_NUMBER]
    words = len(given) - sum(map(labelled.is_number, given))
    return bool(given) and (not words or (words < 0.1 * len(given) and len(set(given)) > 20))


def _choose(table: Table, taken: list[int | None], notes: list[str]) -> list[Column]:
    """The columns to learn from. One that only names the rows would tell their order."""
    columns: list[Column] = []
    for index, name in enumerate(table.names):
        if index in taken or not any(cells := table.text(index)):
            continue
        numeric, distinct = _is_numeric(cells), len(set(cells))
        counts_up = cells in (
            [str(n) for n in range(first, first + len(cells))] for first in (0, 1)
        )
        named_so = re.fullmatch(r"(?i:|index|(.*[ _.])?id)|.*[a-z]I[dD]", name)
        if distinct > max(10, 0.9 * len(cells)) and (not numeric or counts_up or named_so):
            notes.append(f"The column {name!r} looks like an identifier or prose, and is not used.")
        else:
            columns.append({"name": name, "mean": 0} if numeric else {"name": name})
    if not 0 < len(columns) <= MAX_COLUMNS:
        raise DataError(
            f"{table.path} has {len(columns):,} usable columns, and needs 1 to {MAX_COLUMNS:,}."
        )
    words = [column["name"] for column in columns if "mean" not in column]
    notes.append(f"Using {len(columns) - len(words):,} columns of numbers.")
    if words:
        notes.append(f"Using as categories: {', '.join(words[:30])}{', …' if words[30:] else '.'}")
    return columns


def _rows(table: Table, columns: list[Column]) -> list[tuple[Any, ...]]:
    """Numbers, with None for a gap, and text."""
    cells: list[Sequence[Any]] = []
    for column in columns:
        name = column["name"]
        index = table.names.index(name) if table.names.count(name) == 1 else None
        if index is None and (index := table.find("each header", None, [name.lower()])) is None:
            raise DataError(f"{table.path} lacks the column {column['name']!r}.")
        cells.append(table.numbers(index) if "mean" in column else table.text(index))
    return list(zip(*cells, strict=True))


def _part(split: str, table: Table, label: int | None, columns: list[Column]) -> labelled.Part:
    rows = _rows(table, columns)

    def fetch(numbers: np.ndarray) -> Iterator[tuple[str, Any]]:
        return ((f"{table.path.name}:{table.lines[n]}", rows[n]) for n in numbers)

    return labelled.Part(split, table, label, fetch, columns={"label_column": label or 0})


def _fit(column: Column, cells: Sequence[Any]) -> Column:
    if "mean" not in column:
        counts = Counter(map(_category, cells))
        common = [name for name, count in counts.most_common(CATEGORIES) if name and count > 1]
        return column | {"categories": sorted(common)}
    values = np.array([cell for cell in cells if cell is not None] or [0], np.float32).astype(float)
    edges = np.unique(np.quantile(values, np.linspace(0, 1, BINS + 1)).astype(np.float32))
    if len(edges) < BINS / 2:  # mostly one value, so the bins go to the others
        edges = np.unique(
            np.quantile(np.unique(values), np.linspace(0, 1, BINS + 1)).astype(np.float32)
        )
    unused = edges[-1] + (1 + abs(edges[-1])) * np.arange(1, BINS + 2 - len(edges))
    return column | {
        "mean": values.mean(),
        "std": values.std() or 1.0,
        "edges": [*edges.tolist(), *unused.tolist()],
    }


def _category(cell: Any) -> str:
    name = labelled.fold(as_cell(cell))
    return name.removesuffix(".0") if labelled.is_number(name) else name


def _tensors(rows: Sequence[Sequence[Any]], columns: list[Column]) -> Batch:
    numbers, categories = [], []
    for column, cells in zip(columns, zip(*rows, strict=True), strict=True):
        if "mean" in column:
            numbers.append([math.nan if cell is None else cell for cell in cells])
        else:
            known = {name: code for code, name in enumerate(column["categories"], 1)}
            codes = {cell: known.get(_category(cell), 0) for cell in set(cells)}
            categories.append([codes[cell] for cell in cells])
    tensors = {"numbers": torch.tensor(numbers), "categories": torch.tensor(categories).long()}
    return {name: tensor.view(-1, len(rows)).T.contiguous() for name, tensor in tensors.items()}


def _linear(data: Dataset) -> Fitted:
    features = Features(data.info["features"])
    rows = rows_of(data, features, max(1000, 10**8 // features.width))
    return Fitted.best(data.info, rows, linear_models(data.info, (1, 0.1, 10, 100)))


TASK = TableRows
