"""Assays under a path, split by protein and encoded."""

import json
from functools import partial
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
from geolip_data.protein.assays import TABLE_SUFFIXES, Assay, read_assay
from geolip_data.protein.encoder import Encoder
from geolip_data.protein.rows import VARIANTS, stack_rows, variant_rows
from geolip_data.protein.variants import FASTA_SUFFIXES, Variant, name_variant
from geolip_data.reading import reading_with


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

    `settings` are as for `load_images`, but `limit` caps each assay's variants. Without an
    `encoder`, the assays are only read, and a row is one variant's `score`.
    """
    reading = reading_with(kind="proteins", **settings)
    files, notes = _find(root := existing(source))
    read = partial(read_assay, fasta=fasta, offset=offset, **settings)
    assays = {k or "train": _rankable(list(map(read, each)), notes) for k, each in files.items()}
    _check_disjoint(assays)
    found, like = _variants(str(root), assays, notes), reading.like
    if not reading.history.wanted and like is None:
        _check_enough(root, assays, {"val": reading.val_fraction, "test": reading.test_fraction})
    chosen = reading.select(found)
    members = {name: _assays(rows, notes) for name, rows in chosen.splits.items()}
    counts = "; ".join(_count(name, each) for name, each in members.items())
    if encoder is None:
        notes.insert(0, f"{counts}.")
        splits = {k: Split({"score": torch.tensor(v.labels)}) for k, v in chosen.splits.items()}
        return Dataset.of(found, chosen, splits, {})
    about = like or {**reading.preparation, "masked": masked, "encoder": encoder}
    model = Encoder.of(about, reading.device, reading.cache)
    splits = {name: _pack(each, model) for name, each in members.items()}
    info = like or about | model.pin | {"width": splits["train"].tensors["hidden"].shape[-1]}
    notes.insert(0, f"A row is up to {VARIANTS:,} variants of one assay. {counts}.")
    return Dataset.of(found, chosen, splits, info)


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


def _check_enough(root: Path, assays: dict[str, list[Assay]], fractions: dict[str, float]) -> None:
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


def _pack(assays: list[Assay], encoder: Encoder) -> Split:
    from scipy.stats import rankdata, zscore

    rows = []
    for number, assay in enumerate(tqdm(assays, "Encoding", unit=" assays", delay=2)):
        ranks = torch.tensor(zscore(rankdata(assay.scores))).float()
        rows += [
            row | {"rank": ranks[row["index"]], "assay": torch.tensor(number)}
            for row in variant_rows(encoder, assay.sequence, assay.variants)
        ]
    return Split(stack_rows(rows))


def _count(split: str, assays: list[Assay]) -> str:
    variants = sum(len(assay.variants) for assay in assays)
    names = listing((assay.name for assay in assays), 3)
    plural = "" if len(assays) == 1 else "s"
    return f"{split}: {variants:,} variants in {len(assays):,} assay{plural} ({names})"
