"""How data was read and split under `data.reader` 1 and 2.

A run or a sweep that began then resumes only on the very same tensors, and the rows that its models
saw can be found only by cutting the same splits again. No new run is read by these rules.
"""

import hashlib
import json
import random
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, ClassVar

import numpy as np
import torch

from geolip_data import DataError, Dataset, Split
from geolip_data.core import fold, in_order
from geolip_data.core.history import History
from geolip_data.core.rows import SPLITS, TEST, TRAIN, UNKNOWN, VAL, Rows, Source
from geolip_data.core.splitting import Fold, Selection, interleave
from geolip_data.corpus import passages_of
from geolip_data.inputs import inputs_of
from geolip_data.inputs.pixels import Pixels
from geolip_data.reading import Kinds, Reading
from geolip_experiments.migrations.configs import READER
from geolip_experiments.migrations.weights import PREPARATION, WORDS

NO_LABEL = {"NA", "N/A", "#N/A", "NaN", "nan", "NULL", "null"}
NO_NUMBER = {"", "na", "n/a", "#n/a", "nan", "null", "none", "-", "nd", "?", "."}
TOTALS = ("total", "totals", "grand total")
NUMBER = re.compile(r"[-+−]?[\d.,]*\d([eE][-+]?\d+)?")


def rules_of(reader: int, history: History) -> type[Reading]:
    """Other data than a model's own is read by today's rules."""
    is_new = bool(history.wanted) and not history.is_own
    return Reading if is_new else {1: Reader1, 2: Reader2, READER: Reading}[reader]


def scored_on(reader: int, data: Dataset) -> str:
    """What tells whether two models were scored on the same rows: at first, their tensors."""
    if reader == READER and data.identity:
        return data.identity.scored_on
    return split.fingerprint() if (split := data.val or data.train) else ""


@dataclass(frozen=True, kw_only=True)
class Reader2(Reading):
    averages: ClassVar[bool] = False
    cuts_assays: ClassVar[bool] = False
    hashes_encodings: ClassVar[bool] = True
    vague_labels: ClassVar[tuple[str, ...]] = ()

    def __post_init__(self) -> None:
        vars(self).update(time_column="none", max_skipped=1, classes=self.classes or "top")

    @property
    def preparation(self) -> Mapping[str, Any]:  # type: ignore[override]
        alone = {"linear": list[str]()} if self.kind == "text" and not self.encoder else {}
        return PREPARATION | {"pattern": WORDS[2]} | alone

    def tidied(self, table: Any) -> Any:
        is_total = not table.typed and table.cells(0)[-1].lower() in TOTALS
        return table.without_last("is a total") if is_total else table

    def choose_inputs(self, table: Any, kinds: Kinds) -> Kinds:
        from geolip_data.sources.roles import lone_column  # which needs polars

        unused: Kinds = {i: (kind, why or "was not used") for i, (kind, why) in kinds.items()}
        if self.kind == "text":
            only = table.find("data.text_column", self.text_column)
            if only is None:
                only = lone_column(table, "text", set(range(len(table.names))) - set(kinds))
            return unused | {only: ("text", None)}
        if self.kind != "table":
            return unused | {min(table.held): (table.held[min(table.held)][0], None)}
        ignored = {table.find("data.ignore_columns", str(each)) for each in self.ignore_columns}
        for index in set(kinds) - ignored:
            cells = table.text(index)
            given = [cell for cell in cells if cell.lower() not in NO_NUMBER]
            words = sum(not NUMBER.fullmatch(cell) for cell in given)
            numeric = given and (not words or (words < 0.1 * len(given) and len(set(given)) > 20))
            counts = any(cells == [*map(str, range(n, n + len(cells)))] for n in (0, 1))
            named = re.fullmatch(r"(?i:|index|(.*[ _.])?id)|.*[a-z]I[dD]", table.names[index])
            is_varied = len(set(cells)) > max(10, 0.9 * len(cells))
            if any(cells) and not (is_varied and (not numeric or counts or named)):
                unused[index] = "number" if numeric else "category", None
        return unused

    def missing(self, labels: Collection[str]) -> set[str]:
        is_code = all(re.fullmatch("[A-Z]{2}", label) for label in set(labels) - NO_LABEL)
        return NO_LABEL - ({"NA"} if is_code else set()) - set(self.known_labels)

    def choose_target(self, cells: Any, name: str, where: str, numbers: Any) -> tuple[str, str]:
        """What those rules refused needs no answer, since it was never stored."""
        given = Counter(cell for cell in cells.drop_nulls() if cell.lower() not in NO_NUMBER)
        written = filter(re.compile(r"[-+−]?(\d+[.,]?\d*|\.\d+)([eE][-+]?\d+)?").fullmatch, given)
        values = {cell: float(cell.replace(",", ".").replace("−", "-")) for cell in written}
        rows, kinds = sum(given[cell] for cell in values), sorted(set(values.values()))
        if len(kinds) < 3 or rows < 0.9 * given.total():
            return "class", ""
        is_dense = kinds[0] in (-1, 0, 1) and len(kinds) > 0.95 * (kinds[-1] - kinds[0])
        is_count = 20 < len(kinds) <= 0.9 * rows and rows < 5 * len(kinds) and not is_dense
        return "number" if is_count or not all(map(float.is_integer, kinds)) else "class", ""

    def is_cased(self, label: str) -> bool:
        return len(label) == 1 and self.kind != "text"

    def name_classes(
        self, counts: Mapping[str, int], trained: Mapping[str, int], declared: list[str]
    ) -> tuple[dict[str, str], list[str]]:
        known = self.known_labels or declared
        usual, names = {fold(name).rstrip("."): name for name in known}, {}
        for label, _ in Counter(counts).most_common():
            name = unicodedata.normalize("NFKC", label) if self.kind == "text" else label
            stays = name in known or self.is_cased(name)
            names[label] = name if stays else usual.setdefault(fold(name).rstrip("."), name)
        seen = [] if self.like else in_order(names[label] for label in trained)
        classes = list(dict.fromkeys([*known, *seen]))
        return names, sorted(seen) if self.kind == "text" and seen else classes

    def select(self, source: Source) -> Selection:
        if self.kind == "corpus":
            source = self._corpus(source)
        rows, places = source.rows, source.rows.given.astype(int)
        if self.kind == "proteins":
            places = self._proteins(source, places)
        elif self.kind != "corpus":
            places = self._labelled(rows, places)
        places = places if source.usable is None else np.where(source.usable, places, UNKNOWN)
        for place in (TEST, VAL) if self.history.is_own and not source.repeats else ():
            if (copies := (places == place) & np.isin(rows.ids, rows.ids[places < place])).any():
                left = f"Left {copies.sum():,} rows out of {SPLITS[place]}"
                source.notes.append(f"{left}, as the model has seen copies.")
                places[copies] = UNKNOWN
        return Selection({name: rows[places == n] for n, name in enumerate(SPLITS) if n in places})

    def folds_of(self, data: Dataset) -> Sequence[Fold]:
        if not (self.folds and data.train):
            return ()
        generator = torch.Generator().manual_seed(self.split_seed)
        order = torch.randperm(len(data.train), generator=generator)
        if (labels := data.train.tensors.get("label")) is not None and labels.ndim == 1:
            order = order[labels[order].argsort(stable=True)]
        inputs = [t for k, t in data.train.take(order).sample(len(order)).items() if k != "label"]
        dealt: dict[tuple[bytes, ...], int] = {}
        keys = (tuple(t[row].numpy().tobytes() for t in inputs) for row in range(len(order)))
        places = np.array([dealt.setdefault(key, len(dealt) % self.folds) for key in keys])
        return [(order.numpy()[places != n], order.numpy()[places == n]) for n in range(self.folds)]

    def finished(self, data: Dataset, chosen: Selection) -> Dataset:
        """An encoder's states were known by the name of their file, which came from its inputs."""
        for name, split in data.splits.items() if "encoder" in data.info else ():
            (each,) = inputs_of(data.info, self)
            assert each.encoder
            cells = chosen.splits[name].columns
            if self.kind == "text":
                rows = each.encoder.cut(cells[each.columns[0]], data.info["max_length"])
                key = _hash(json.dumps([windows[0] for windows in rows]), 64)
            else:
                pixels = Pixels(each.columns, data.info, self).encode(cells)
                key = Split(pixels | split.tensors).fingerprint()
            lengths: Any = split.stored["states"].sizes
            own = Split(split.tensors | {"length": lengths}).fingerprint()
            split.digest = _hash(_hash(f"1 {each.encoder.digest}{key}", 24) + ".states" + own, 16)
        return data

    def _labelled(self, rows: Rows, places: np.ndarray) -> np.ndarray:
        keys = [] if rows.groups is None else [rows.groups]
        keys += [rows.ids] if self.kind == "text" else []

        def keep_apart() -> None:
            for key, place in product(keys, (VAL, TRAIN)):
                later = key[(places > place) & (places != UNKNOWN)]
                places[(places == place) & np.isin(key, later)] = UNKNOWN

        keep_apart()
        pool, numbers = np.flatnonzero(places == TRAIN), dict[int, int]()
        marks = (keys[0][pool] if keys else pool).tolist()
        groups = np.array([numbers.setdefault(mark, len(numbers)) for mark in marks], int)
        strata, left = np.zeros(len(numbers), np.uint64), np.arange(len(numbers))
        strata[groups] = rows.strata[pool]  # that of each group's last row
        for place, fraction in ((TEST, self.test_fraction), (VAL, self.val_fraction)):
            if fraction and place not in places:
                order, rank, size = _interleave(strata[left], self.split_seed)
                held = left[order[rank < size - 1][: max(1, round(fraction * len(strata)))]]
                places[pool[np.isin(groups, held)]], left = place, np.setdiff1d(left, held)
        keep_apart()
        for at in (np.flatnonzero(places == place) for place in range(3) if self.limit):
            order, rank, _ = _interleave(rows.strata[at], self.split_seed)
            places[at[np.concatenate([order[rank == 0], order[rank > 0]])[self.limit :]]] = UNKNOWN
        return places

    def _proteins(self, source: Source, places: np.ndarray) -> np.ndarray:
        assert source.limit_within is not None
        wild = np.array([cell.assay.sequence for cell in source.columns["variant"]], object)
        random.Random(self.split_seed).shuffle(proteins := sorted(set(wild[places == TRAIN])))
        total = len(proteins)
        for place, fraction in ((VAL, self.val_fraction), (TEST, self.test_fraction)):
            if fraction and place not in places:
                size = max(1, round(fraction * total))
                places[[each in proteins[:size] for each in wild]] = place
                proteins = proteins[size:]
        for assay in np.unique(source.limit_within) if self.limit else ():
            at, most = np.flatnonzero(source.limit_within == assay), self.limit or 0
            kept = random.Random(self.split_seed).sample(range(len(at)), min(most, len(at)))
            places[np.delete(at, kept)] = UNKNOWN
        return places

    def _corpus(self, source: Source) -> Source:
        """Validation was the end of the text, and test came before it."""
        passages, given = source.columns["text"], source.given
        texts = {SPLITS[place]: "".join(passages[given == place]) for place in set(given)}
        if not (total := len(texts.get("train", ""))):
            raise DataError(f"{source.origin} has no training text.")
        for name, fraction in (("val", self.val_fraction), ("test", self.test_fraction)):
            if name not in texts and (size := round(fraction * total)):
                texts["train"], texts[name] = texts["train"][:-size], texts["train"][-size:]
        return replace(passages_of(source.origin, texts), notes=source.notes)


@dataclass(frozen=True, kw_only=True)
class Reader1(Reader2):
    """It knew no `split` column, no `metadata.csv`, and no numbers as the labels of a table."""

    not_metadata: ClassVar[tuple[str, ...]] = ("",)

    def __post_init__(self) -> None:
        super().__post_init__()
        vars(self).update(split_column=self.split_column or "none")

    @property
    def preparation(self) -> Mapping[str, Any]:  # type: ignore[override]
        return {**super().preparation, "pattern": WORDS[1], "white": None}

    def tidied(self, table: Any) -> Any:
        return super().tidied(replace(table, declared={}) if self.kind == "text" else table)

    def missing(self, labels: Collection[str]) -> set[str]:
        return NO_LABEL

    def choose_target(self, cells: Any, name: str, where: str, numbers: Any) -> tuple[str, str]:
        return "class", ""

    def is_cased(self, label: str) -> bool:
        return self.kind != "text"


def _interleave(labels: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """As today's splitter's, but a row's lot came from its position."""
    lots = np.frombuffer(hashlib.shake_128(str(seed).encode()).digest(8 * len(labels)), "<u8")
    return interleave(labels, lots, np.zeros(len(labels)))


def _hash(text: str, length: int) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:length]
