"""A source's splits, with what was learnt from them and which rows they hold."""

import hashlib
import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from geolip_data.core import splitting
from geolip_data.core.history import Assignments, History
from geolip_data.core.identity import hash_bytes
from geolip_data.core.rows import SPLITS, TRAIN, UNKNOWN, VAL, Rows, Source
from geolip_data.core.split import Batch, Split
from geolip_data.core.splitting import Fold, Selection, SplitRule, select

EXAMPLES = 5
TRUTH = ("label", "labels", "target")  # a batch's key for a class, several labels and a number


@dataclass(frozen=True)
class Identity:
    """Which rows a dataset holds."""

    assignments: Assignments
    scored_on: str
    """A digest of the rows that score a model or, where none does, of the training rows."""
    folds: Sequence[Fold] = ()
    left_out: int = 0
    has_own_val: bool = False
    """Whether the source says which rows validate."""
    order: Mapping[str, np.ndarray] = field(default_factory=dict)
    """The id of each row of each split."""
    groups: Mapping[str, np.ndarray] = field(default_factory=dict)
    """The group of each row of each split, if the rows have groups."""

    @classmethod
    def of(cls, source: Source, chosen: Selection) -> Self:
        scored = chosen.scored or chosen.splits.get("val") or chosen.splits.get("train")
        digest = scored.digest() if scored else ""
        own, has_val = Assignments.of(source, chosen.splits), bool((source.given == VAL).any())
        order = {name: rows.ids for name, rows in chosen.splits.items()}
        groups = {n: rows.groups for n, rows in chosen.splits.items() if rows.groups is not None}
        return cls(own, digest, chosen.folds, chosen.left_out, has_val, order, groups)

    def held_out_ids(self) -> np.ndarray:
        """Of the rows that score a model, in turn: those of each fold, or the validation rows."""
        ids = np.concatenate([self.order[name] for name in ("train", "val") if name in self.order])
        return np.concatenate(
            [ids[val] for _, val in self.folds] or [self.order.get("val", ids[:0])]
        )


@dataclass(frozen=True)
class Dataset:
    """Three splits, and the JSON-able `info` that a model needs to read more such data.

    `notes` tells what was changed or left out in reading.
    """

    train: Split | None
    val: Split | None
    test: Split | None
    info: dict[str, Any]
    notes: tuple[str, ...] = ()
    examples: tuple[dict[str, Any], ...] = ()
    """A few rows, each with the name of its `input`, and its `label`."""
    repeated: int | None = None
    """How many rows the source has in more than one split, if that was counted."""
    start: Mapping[str, Tensor] = field(default_factory=dict)
    """Weights that were fitted to the training split, from which a new network starts."""
    folds: tuple["Dataset", ...] = ()
    """For cross-validation: the training split, cut into `train` and `val` in several ways."""
    identity: Identity | None = None
    cells: Mapping[str, Mapping[str, np.ndarray]] = field(default_factory=dict)
    """The raw inputs of each split by column, where a baseline or an explanation needs them."""

    @classmethod
    def of(
        cls, source: Source, chosen: Selection, splits: Mapping[str, Split], info: dict[str, Any]
    ) -> Self:
        """`splits` hold the rows that were `chosen`."""
        train, val, test = map(splits.get, SPLITS)
        examples = _examples(source, next(iter(chosen.splits.values()), source.rows))
        identity, notes = Identity.of(source, chosen), tuple(source.notes)
        return cls(train, val, test, info, notes, examples, chosen.repeated, identity=identity)

    @property
    def splits(self) -> dict[str, Split]:
        return {name: split for name in SPLITS if (split := getattr(self, name)) is not None}

    def joined(self) -> Self:
        """With the validation rows at the end of the training split."""
        if not (self.train and self.val):
            return self
        cells = dict(self.cells)
        if more := cells.pop("val", None):
            cells["train"] = {k: np.concatenate([v, more[k]]) for k, v in cells["train"].items()}
        return replace(self, train=self.train.joined(self.val), val=None, cells=cells)

    def cut(self, rule: SplitRule) -> Self:
        """With the splits that it lacks cut from its training rows, which are known by their
        tensors."""
        source, cuts = _from_tensors(self.splits), dict[str, Any]()
        for name, rows in splitting.split(source, rule, History()).splits.items():
            owner = name if name in self.splits else "train"
            is_kept = np.isin(source.rows.ids[source.given == SPLITS.index(owner)], rows.ids)
            cuts[name] = self.splits[owner].take(torch.from_numpy(np.flatnonzero(is_kept)))
        return replace(self, **cuts, notes=(*self.notes, *source.notes))

    def identified(self, rule: SplitRule, history: History) -> Self:
        """For splits that a task made by itself, whose rows can only be known by their tensors.

        Unless these are the very splits of the lineage, the rows that it saw are not held out.
        """
        if self.identity or not self.splits:
            return self
        if history.wanted == ["test"] and not history.is_own and self.test is None:
            return replace(self, train=None, test=self.train).identified(rule, history)
        source = _from_tensors(self.splits)
        rows, seen = source.rows, history.places(source)
        own = Assignments.of(source, {k: rows[rows.given == SPLITS.index(k)] for k in self.splits})
        known = history.lineage[0].ids if history.lineage else own.ids
        is_same = all(np.array_equal(ids, known.get(name, ())) for name, ids in own.ids.items())
        is_same = is_same and set(own.ids) == set(known)
        unseen = is_same | (seen >= rows.given) | (rows.given == TRAIN)
        places = np.where(unseen, rows.given, UNKNOWN)
        chosen = select(source, places, replace(rule, limit=None), seen)
        chosen.left_out = int((~unseen).sum())
        kept: dict[str, Any] = {}
        for name, split in self.splits.items():
            if not (mask := unseen[rows.given == SPLITS.index(name)]).all():
                kept[name] = split.take(torch.from_numpy(np.flatnonzero(mask))) or None
        note = f"Left out {chosen.left_out:,} rows that the model was trained or selected on."
        notes = (*self.notes, note) if kept else self.notes
        return replace(self, **kept, notes=notes, identity=Identity.of(source, chosen))

    def fingerprint(self) -> str:
        """A short hash of every split and the class names."""
        splits = {name: split.fingerprint() for name, split in self.splits.items()}
        content = json.dumps([splits, self.info.get("classes") or self.info.get("labels")])
        return hashlib.sha256(content.encode()).hexdigest()[:16]

    def summary(self) -> dict[str, Any]:
        """What was read, as JSON. `counts` has each split's rows of each class."""
        classes, counts = self.info.get("classes") or self.info.get("labels"), {}
        chosen = dict(self.info.get("source_table", {}))
        for name, split in self.splits.items() if classes else ():
            tensors = getattr(split, "tensors", {})
            if "labels" in self.info and "labels" in tensors:
                counts[name] = tensors["labels"].sum(0)
            elif "label" in tensors and tensors["label"].ndim == 1:
                sizes = Counter(tensors["label"].tolist())
                counts[name] = torch.tensor([sizes[n] for n in range(len(classes or ()))])
        target = "labels" if "labels" in self.info else "class" if classes else "number"
        return {
            "splits": {name: len(split) for name, split in self.splits.items()},
            "target": target if classes or self.examples else None,
            "classes": classes,
            "counts": {
                k: dict(zip(map(str, classes or ()), n.tolist(), strict=True))
                for k, n in counts.items()
            },
            "columns": chosen.pop("columns", []),
            "inputs": chosen.pop("inputs", {}),
            "left_out": chosen.pop("left_out", {}),
            "chosen": chosen,
            "examples": list(self.examples),
            "repeated": self.repeated,
            "notes": list(self.notes),
        }

    def describe(self) -> str:
        """One line on what was read, and a second with any notes."""
        facts = [", ".join(f"{len(s):,} {name}" for name, s in self.splits.items()) + " rows"]
        facts += [f"{len(self.info[k]):,} {k}" for k in ("classes", "labels") if k in self.info]
        if "shape" in self.info:
            facts.append("shape " + "x".join(map(str, self.info["shape"])))
        return "\n".join(filter(None, ["; ".join(facts), " ".join(self.notes)]))


def truth(labels: np.ndarray) -> Batch:
    """A split's `label`, which numbers the classes, its several `labels`, or its `target`."""
    if labels.dtype.kind == "f":
        return {"target": torch.from_numpy(labels.astype(np.float32))}
    return {"labels" if labels.ndim == 2 else "label": torch.tensor(labels)}


def _examples(source: Source, rows: Rows) -> tuple[dict[str, Any], ...]:
    few, names = rows[:: -(-len(rows) // EXAMPLES)], np.array(source.names, object)
    kinds = {column["name"]: column["kind"] for column in source.info.get("columns", ())}
    shown = [_shown(cells, kinds.get(name)) for name, cells in few.columns.items()]
    labels = [np.array(names[label] if len(names) else label).tolist() for label in few.labels]
    pairs = zip(labels, *shown, strict=True)
    return tuple({"input": " | ".join(cells)[:200], "label": label} for label, *cells in pairs)


def _shown(cells: np.ndarray, kind: str | None) -> list[str]:
    if kind == "date":
        return np.datetime_as_string(cells.astype("datetime64[s]"), "auto").tolist()
    if cells.dtype.kind == "f":
        return [f"{cell:.7g}" for cell in cells]
    return [" ".join(str(cell)[:200].split()) for cell in cells]


def _from_tensors(splits: Mapping[str, Split]) -> Source:
    """Zeros at the end of a row are taken for padding."""
    ids, labels, given = [], [], []
    for name, split in splits.items():
        for batch in split.batches(256):
            label = batch.get("label", torch.zeros(0, 0))
            is_class = label.ndim == 1 and not label.is_floating_point()
            parts = [
                t.cpu().reshape(len(t), -1).contiguous().view(torch.uint8).numpy()
                for key, t in sorted(batch.items())
                if key not in TRUTH or set(batch) <= set(TRUTH)
            ]
            rows = zip(*parts, strict=True)
            ids.append(hash_bytes(b"|".join(p.tobytes().rstrip(b"\0") for p in r) for r in rows))
            labels.append(label.cpu().numpy() if is_class else np.zeros(len(ids[-1]), int))
            given.append(np.full(len(ids[-1]), SPLITS.index(name)))
    names, codes = np.unique(np.concatenate(labels), return_inverse=True)
    hashes = {"tensors": np.concatenate(ids)}
    return Source("The data", hashes, hashes, codes, np.concatenate(given), list(map(str, names)))
