"""Assays under a path, split by protein and encoded."""

import json
from dataclasses import replace
from functools import partial
from hashlib import sha256
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from tqdm import tqdm

from geolip_data.core.dataset import Dataset
from geolip_data.core.errors import DataError, listing
from geolip_data.core.identity import hash_bytes, mix
from geolip_data.core.layout import UNSPLIT, Found, existing, group_splits, list_files
from geolip_data.core.rows import SPLITS, Rows, Source, objects
from geolip_data.core.split import Split
from geolip_data.core.splitting import Selection
from geolip_data.protein.assays import TABLE_SUFFIXES, Assay, read_assay
from geolip_data.protein.encoder import Encoder
from geolip_data.protein.rows import (
    RESIDUES,
    VARIANTS,
    stack_rows,
    substitution_places,
    variant_rows,
)
from geolip_data.protein.variants import FASTA_SUFFIXES, Variant, name_variant
from geolip_data.protein.within import apart_from, site_folds, site_groups, usual_split
from geolip_data.reading import Reading, reading_with


class Measured(NamedTuple):
    assay: Assay
    variant: Variant

    def __str__(self) -> str:
        return f"{self.assay.name}:{name_variant(self.variant, self.assay.sequence)}"


def load_proteins(
    source: str | Path,
    *,
    encoder: str | None = "facebook/esm2_t6_8M_UR50D",
    masked: bool = True,
    fasta: str | None = None,
    offset: int = 0,
    **settings: Any,
) -> Dataset:
    """Rows as `variant_rows` makes them, with each variant's standardised `rank` in its assay and
    the number of that `assay`. All variants of a wild type are one group.

    A source of one assay is split by `split_by`. Its `rank` is then the standard score, its rows
    have `places`, and `info` describes the `assay`.

    `settings` are as for `load_images`, but `limit` caps each assay's variants. Without an
    `encoder`, the assays are only read, and a row is one variant's `score`.
    """
    reading = reading_with(kind="proteins", **settings)
    files, notes = _find(root := existing(source))
    read = partial(read_assay, fasta=fasta, offset=offset, **settings)
    assays = {k or "train": _rankable(list(map(read, each)), notes) for k, each in files.items()}
    _check_disjoint(assays)
    found, like = _variants(str(root), assays, notes), reading.like
    is_one = [len(each) for each in assays.values()] == [1] and "train" in assays
    if is_within := ("assay" in like if like else is_one and reading.cuts_assays):
        chosen = _select_within(found, reading)
    else:
        _check_across(root, assays, reading)
        chosen = reading.select(found)
    members = {name: _assays(rows, notes) for name, rows in chosen.splits.items()}
    counts = "; ".join(_count(name, each) for name, each in members.items())
    if encoder is None:
        notes.insert(0, f"{counts}.")
        splits = {k: Split({"score": torch.tensor(v.labels)}) for k, v in chosen.splits.items()}
        return Dataset.of(found, chosen, splits, {})
    about = like or {**reading.preparation, "masked": masked, "encoder": encoder}
    model = Encoder.of(about, reading.device, reading.cache)
    if is_within and like is None:
        about["assay"] = _about(found, chosen.splits["train"])
    pack = partial(_pack, encoder=model, within=about.get("assay"))
    splits = {name: pack(each) for name, each in members.items()}
    for name, split in () if reading.hashes_encodings else splits.items():
        facts = f"{model.digest} {model.masked} {chosen.splits[name].digest()} {len(split)}"
        split.digest = sha256(facts.encode()).hexdigest()[:16]
    info = like or about | model.pin | {"width": splits["train"].tensors["hidden"].shape[-1]}
    notes.insert(0, f"A row is up to {VARIANTS:,} variants of one assay. {counts}.")
    parts = ([pack(_assays(chosen.splits["train"][at], [])) for at in f] for f in chosen.folds)
    folds = tuple(Dataset(train, val, None, info) for train, val in parts)
    return replace(Dataset.of(found, chosen, splits, info), folds=folds)


def _select_within(found: Source, reading: Reading) -> Selection:
    cells = found.columns["variant"]
    if reading.like:
        own = reading.like["assay"]
        for other in (cell.assay for cell in cells if cell.assay.sequence != own["sequence"]):
            raise DataError(f"The model is of {own['name']}. {other.name} has another wild type.")
        return reading.select(replace(found, groups=None))
    if reading.refit:
        raise DataError("data.refit does not suit proteins. data.folds fits a model to all rows.")
    variants, sequence = _variants_of(found.rows), cells[0].assay.sequence
    split_by = reading.split_by or usual_split(variants)
    reading = replace(reading, group_column=f"({split_by})")  # so that each cut is its own
    if split_by == "random":
        return reading.select(replace(found, groups=None))
    names = (f"{sequence} {split_by} {group}" for group in site_groups(variants, split_by))
    found.notes.append(f"Whole {split_by}s are held out. See data.split_by.")
    cut = replace(found, groups=hash_bytes(map(str.encode, names)))
    chosen = replace(reading, folds=None).select(cut)
    for name, later in (("val", ["test"]), ("train", ["val", "test"])):
        held = [v for k in later if k in chosen.splits for v in _variants_of(chosen.splits[k])]
        if held and (rows := chosen.splits.get(name)):
            chosen.splits[name] = rows[apart_from(_variants_of(rows), held)]
    if reading.folds:
        chosen.scored = chosen.splits["train"]
        chosen.folds = site_folds(_variants_of(chosen.scored), split_by, reading.folds)
    return chosen


def _variants_of(rows: Rows) -> list[Variant]:
    return [cell.variant for cell in rows.columns["variant"]]


def _about(found: Source, train: Rows) -> dict[str, Any]:
    """What a model of one assay keeps of it. `measured` numbers its single substitutions."""
    assay, singles = train.columns["variant"][0].assay, _variants_of(found.rows)
    measured = [v[0][0] * RESIDUES + v[0][1] for v in singles if len(v) == 1]
    scale = {"mean": float(train.labels.mean()), "std": float(train.labels.std())}
    return {"name": assay.name, "sequence": assay.sequence, "measured": measured} | scale


def _variants(origin: str, assays: dict[str, list[Assay]], notes: list[str]) -> Source:
    """A variant is known by its wild type and its substitutions, in whichever assay it is."""
    each = [(SPLITS.index(split), assay) for split in assays for assay in assays[split]]
    sizes = [len(assay.variants) for _, assay in each]
    variants = objects([variant for _, assay in each for variant in assay.variants])
    groups = hash_bytes(assay.sequence.encode() for _, assay in each).repeat(sizes)
    ids = mix(groups) ^ hash_bytes(json.dumps(variant).encode() for variant in variants)
    owners = objects([assay for _, assay in each]).repeat(sizes)
    scores = np.concatenate([assay.scores for _, assay in each])
    given = np.repeat([place for place, _ in each], sizes)
    cells = objects(list(map(Measured, owners, variants)))
    found = Source(origin, {"variant": cells}, {"variant": ids}, scores, given, groups=groups)
    found.limit_within, found.notes = np.arange(len(each)).repeat(sizes), notes
    return found


def _assays(rows: Rows, notes: list[str]) -> list[Assay]:
    """With only these variants."""
    found, measured = [], zip(rows.columns["variant"], rows.labels.tolist(), strict=True)
    for _, run in groupby(measured, lambda row: id(row[0].assay)):
        cells, scores = zip(*run, strict=True)
        assay, variants = cells[0].assay, [cell.variant for cell in cells]
        found.append(Assay(assay.name, assay.sequence, variants, list(scores)))
    return _rankable(found, notes)


def _find(root: Path) -> Found:
    """Only folders name splits, since a file's name is that of its assay."""
    if root.is_file():
        return {UNSPLIT: [root]}, []
    names = sorted(list_files(root, shallow=True), key=Path)
    tables = [n for n in names if n.lower().endswith(TABLE_SUFFIXES) and (root / n).is_file()]
    if any("/" in name for name in names):  # there are split folders, and only they count
        tables = [name for name in tables if "/" in name]
    if not tables:
        raise DataError(f"data.source: {root} holds no assays ({', '.join(TABLE_SUFFIXES)}).")
    found, notes = group_splits(root, tables, by_name=False)
    if others := [n for n in names if n not in tables and not n.lower().endswith(FASTA_SUFFIXES)]:
        notes.append(f"Not read as assays: {listing(others)}.")
    return found, notes


def _rankable(assays: list[Assay], notes: list[str]) -> list[Assay]:
    notes += [note for assay in assays for note in assay.notes]
    kept = [assay for assay in assays if len(set(assay.scores)) > 1]
    if constant := [assay.name for assay in assays if len(set(assay.scores)) == 1]:
        reason = f"Spearman is undefined for {listing(constant)}, whose scores are all equal"
        if not kept:
            raise DataError(f"{reason}. Check data.label_column.")
        notes.append(f"{reason}: left out.")
    return kept


def _check_across(root: Path, assays: dict[str, list[Assay]], reading: Reading) -> None:
    if reading.history.wanted or reading.like is not None:
        return
    if keys := [key for key in ("folds", "refit", "split_by") if getattr(reading, key)]:
        raise DataError(f"data.{keys[0]} is for one assay. Several are split by their proteins.")
    fractions = {"val": reading.val_fraction, "test": reading.test_fraction}
    if "train" not in assays:
        raise DataError(f"data.source: {root} has no train folder with assays.")
    count = len({assay.sequence for assay in assays["train"]})
    cuts = (max(1, round(f * count)) for split, f in fractions.items() if f and split not in assays)
    if (needed := sum(cuts) + 1) > count:
        raise DataError(
            f"Splits are by protein, and need {needed} wild types, but {root} has {count} to cut "
            "them from. Add assays of other proteins, or lower data.val_fraction, or set "
            "data.test_fraction=0."
        )


def _check_disjoint(assays: dict[str, list[Assay]]) -> None:
    first: dict[str, tuple[str, str]] = {}
    for split, members in assays.items():
        for assay in members:
            other, name = first.setdefault(assay.sequence, (split, assay.name))
            if other != split:
                raise DataError(
                    f"{name} in {other} and {assay.name} in {split} have the same wild type. "
                    "Splits are by protein, so move one of them."
                )


def _pack(assays: list[Assay], encoder: Encoder, within: dict[str, Any] | None) -> Split:
    from scipy.stats import rankdata, zscore

    rows = []
    for number, assay in enumerate(tqdm(assays, "Encoding", unit=" assays", delay=2)):
        ranks = torch.tensor(zscore(rankdata(assay.scores))).float()
        own = {"rank": ranks}
        if within:
            scores = (torch.tensor(assay.scores) - within["mean"]) / within["std"]
            own = {"rank": scores, "places": substitution_places(assay.variants)}
        rows += [
            row | {k: t[row["index"]] for k, t in own.items()} | {"assay": torch.tensor(number)}
            for row in variant_rows(encoder, assay.sequence, assay.variants)
        ]
    return Split(stack_rows(rows))


def _count(split: str, assays: list[Assay]) -> str:
    variants = sum(len(assay.variants) for assay in assays)
    names = listing((assay.name for assay in assays), 3)
    plural = "" if len(assays) == 1 else "s"
    return f"{split}: {variants:,} variants in {len(assays):,} assay{plural} ({names})"
