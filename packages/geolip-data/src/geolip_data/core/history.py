"""Where rows have been before: in a model's splits, and in a store's."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from hashlib import sha256
from itertools import product, starmap
from pathlib import Path

import numpy as np
from filelock import FileLock
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from geolip_data.core.errors import DataError
from geolip_data.core.identity import among, distinct
from geolip_data.core.names import fold
from geolip_data.core.rows import SPLITS, UNKNOWN, Rows, Source

FORMAT = 1


@dataclass(frozen=True)
class Assignments:
    """Which split each row of a run was in."""

    columns: Sequence[str]
    """The inputs from which its ids were made."""
    repeats: bool
    ids: Mapping[str, np.ndarray]
    """By the split's name, and by `NAME groups` for the groups that it has."""

    @classmethod
    def of(cls, source: Source, splits: Mapping[str, Rows]) -> "Assignments":
        ids = {name: rows.ids for name, rows in splits.items()}
        ids |= {f"{n} groups": r.groups for n, r in splits.items() if r.groups is not None}
        return cls(list(source.columns), source.repeats, {k: distinct(v) for k, v in ids.items()})

    def joined(self) -> "Assignments":
        """Of a model that was fitted to its validation rows too."""
        ids = dict(self.ids)
        for kind in filter(lambda kind: f"val{kind}" in ids, ("", " groups")):
            ids[f"train{kind}"] = distinct(np.append(ids[f"train{kind}"], ids.pop(f"val{kind}")))
        return replace(self, ids=ids)

    def missing_from(self, other: "Assignments") -> int:
        """How many of its rows the `other` run has in no split."""
        ours, theirs = (
            np.concatenate([each.ids[name] for name in SPLITS if name in each.ids])
            for each in (self, other)
        )
        return int((~among(ours, theirs)).sum())

    def shares(self, split: str, other: "Assignments", theirs: str) -> bool:
        """Whether a row or a group of one split is in a split of the `other` run."""
        pairs = ((self.ids.get(split + k), other.ids.get(theirs + k)) for k in ("", " groups"))
        return any(among(a, b).any() for a, b in pairs if a is not None and b is not None)

    def places(self, source: Source, by_group: bool = False) -> np.ndarray:
        """The earliest split in which the run had each row of `source`, or else its group."""
        known = {fold(name): name for name in source.hashes}
        choices = [[known.get(fold(name), "") for name in self.columns]]
        if len(self.columns) == 1 and not choices[0][0]:  # a lone column may have been renamed
            choices = [[name] for name in source.hashes]
        marks = [("", source.identify(names, self.repeats)) for names in choices if all(names)]
        marks += [(" groups", source.groups)] if by_group and source.groups is not None else []
        places = np.full(len(source.rows), UNKNOWN, np.int8)
        for place, name in reversed(list(enumerate(SPLITS))):
            for kind, values in marks:
                places[among(values, self.ids.get(name + kind, values[:0]))] = place
        return places


@dataclass(frozen=True)
class History:
    """All that is known of a source's rows before it is read."""

    folder: Path | None = None
    """Where a store keeps the outcome of each cut, for every row that it has seen."""
    records: bool = False
    """Whether new rows are added there."""
    lineage: Sequence[Assignments] = ()
    """Of a trained model, and then of the models from which it started."""
    begun: Assignments | None = None
    """Of the run that is being resumed."""
    wanted: Sequence[str] = ()
    """With the names of splits, nothing is cut. That model's rows of the first must be found."""
    is_own: bool = False
    """Whether these must be the very rows that it had, and not just rows that it never saw."""

    def places(self, source: Source, by_group: bool = True) -> np.ndarray:
        """The earliest split in which any of the lineage had each row."""
        unknown = np.full(len(source.rows), UNKNOWN, np.int8)
        return np.min([unknown, *(each.places(source, by_group) for each in self.lineage)], 0)

    def recall(self, cut: str, source: Source) -> np.ndarray:
        """1 for a row that this cut has held out before, 0 if it kept it, and else UNKNOWN. A row
        that has gained columns since then is known by the others, if they tell most rows apart."""
        (known, layouts), own = self._read(cut), source.rows.keys
        names = {fold(name): name for name in source.hashes}
        fewer = [each for each in layouts if set(each) < set(map(fold, source.key_columns))]
        ways = product(([names[name] for name in each] for each in fewer), (True, False))
        earlier = starmap(source.identify, ways)
        found = np.full(len(own), UNKNOWN, np.int8)
        for keys in (*(k for k in earlier if 2 * len(distinct(k)) > len(distinct(own))), own):
            found[among(keys, known["held"])] = 1
            found[among(keys, known["kept"])] = 0
        return found

    def record(
        self, cut: str, columns: Sequence[str], keys: np.ndarray, held: np.ndarray, moved: bool
    ) -> None:
        """A row's first outcome stands, unless the cut has `moved` past it in time."""
        if not (self.folder and self.records):
            return
        path, layout = self._path(cut), sorted(map(fold, columns))
        try:
            with FileLock(path.with_suffix(".lock")):
                known, layouts = self._read(cut)
                new = ~among(keys, np.concatenate([*known.values()])) | moved
                if new.any() or layout not in layouts:
                    known["held"] = distinct(np.append(known["held"], keys[new & held]))
                    known["kept"] = distinct(np.append(known["kept"], keys[new & ~held]))
                    layouts += [] if layout in layouts else [layout]
                    facts = {"cut": cut, "columns": json.dumps(layouts)}
                    save_file(known, draft := path.with_suffix(".partial"), facts)
                    draft.replace(path)
        except (OSError, SafetensorError) as error:
            raise DataError(f"Cannot write {path}: {error}.") from error

    def _read(self, cut: str) -> tuple[dict[str, np.ndarray], list[list[str]]]:
        """The keys of the rows that were held and kept, and the columns that made such keys."""
        if not (self.folder and self._path(cut).exists()):
            return dict.fromkeys(("held", "kept"), np.zeros(0, np.uint64)), []
        try:
            with safe_open(self._path(cut), "numpy") as file:
                known = {name: file.get_tensor(name) for name in ("held", "kept")}
                return known, json.loads(file.metadata().get("columns", "[]"))
        except (OSError, SafetensorError) as error:
            raise DataError(f"{self._path(cut)} is damaged. Delete it to cut afresh.") from error

    def _path(self, cut: str) -> Path:
        assert self.folder
        return self.folder / f"{FORMAT}-{sha256(cut.encode()).hexdigest()[:16]}.safetensors"
