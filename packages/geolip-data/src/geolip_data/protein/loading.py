"""Assays under a path, split by protein and encoded."""

import hashlib
import json
import random
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from tqdm import tqdm

from geolip_data.core.dataset import EXAMPLES, Dataset, Split
from geolip_data.core.errors import DataError, listing
from geolip_data.core.layout import UNSPLIT, Found, existing, group_splits, list_files
from geolip_data.core.ranks import standard_ranks
from geolip_data.protein.assays import TABLE_SUFFIXES, Assay, read_assay
from geolip_data.protein.encoder import Encoder
from geolip_data.protein.rows import VARIANTS, stack_rows, variant_rows
from geolip_data.protein.variants import FASTA_SUFFIXES, name_variant

Assays = dict[str, list[Assay]]
NAMES = ("train", "val", "test")


def load_proteins(
    source: str | Path,
    *,
    cache: Path | None = None,
    encoder: str | None = "facebook/esm2_t6_8M_UR50D",
    masked: bool = True,
    device: str = "cpu",
    val_fraction: float = 0.1,
    test_fraction: float = 0.1,
    split_seed: int = 0,
    limit: int | None = None,
    like: dict[str, Any] | None = None,
    **reading: Any,
) -> Dataset:
    """Rows as `variant_rows` makes them, with each variant's standardised `rank` in its assay and
    the number of that `assay`. `limit` caps each assay's variants; `reading` goes to `read_assay`.
    Without an `encoder`, the assays are only read, and a row is one variant's `score`.

    With `like`, the `info` of a trained model, other data than it trained on is all `test`, and so
    is any that two fractions of 0 leave uncut, unless the model trained on exactly that.
    """
    found, notes = _find(root := existing(source))
    assays: Assays = {}
    for split, files in found.items():
        read = [_sample(read_assay(file, **reading), limit, split_seed) for file in files]
        assays[split] = _rankable(read, notes)
    uncut = None if val_fraction or test_fraction else _digest(assays)
    if like is not None and not _holds_training_data(assays, like, uncut):
        assays = _as_new_data(assays, like, notes)
    else:
        assays = _cut(assays, root, val_fraction, test_fraction, split_seed)
    _check_disjoint(assays)

    counts = [_count(name, assays[name]) for name in NAMES if name in assays]
    if encoder is None:
        return _unencoded(assays, (f"{'; '.join(counts)}.", *notes))
    if like is not None:
        encoder, masked = Encoder.name_in(like), like["masked"]
    model = Encoder(encoder, masked=masked, cache=cache, device=device)
    if like is not None:
        model.check_same(like["encoder_digest"])
    splits = {name: _pack(members, model) for name, members in assays.items()}
    info = like or {
        **model.pin,
        "masked": masked,
        "width": splits["train"].tensors["hidden"].shape[-1],
        "trained_on": sorted({_protein(assay) for assay in assays["train"]}),
    }
    if like is None and uncut:
        info["uncut"] = uncut
    summary = f"A row is up to {VARIANTS:,} variants of one assay. {'; '.join(counts)}."
    train, val, test = map(splits.get, NAMES)
    return Dataset(train, val, test, info, (summary, *notes))


def _unencoded(assays: Assays, notes: tuple[str, ...]) -> Dataset:
    scores = {split: [s for a in members for s in a.scores] for split, members in assays.items()}
    splits = {split: Split({"score": torch.tensor(each)}) for split, each in scores.items()}
    first = assays["train"][0]
    examples = tuple(
        {"input": f"{first.name}:{name_variant(variant, first.sequence)}", "label": score}
        for variant, score in zip(first.variants[:EXAMPLES], first.scores, strict=False)
    )
    return Dataset(splits["train"], splits.get("val"), splits.get("test"), {}, notes, examples, 0)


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
    if others := [
        n for n in names if n not in tables and Path(n).suffix.lower() not in FASTA_SUFFIXES
    ]:
        notes.append(f"Not read as assays: {listing(others)}.")
    return found, notes


def _sample(assay: Assay, limit: int | None, seed: int) -> Assay:
    if limit is None or (count := len(assay.variants)) <= limit:
        return assay
    kept = sorted(random.Random(seed).sample(range(count), limit))
    return replace(
        assay,
        variants=[assay.variants[i] for i in kept],
        scores=[assay.scores[i] for i in kept],
        notes=(*assay.notes, f"{assay.name}: data.limit keeps {limit:,} of {count:,} variants."),
    )


def _rankable(assays: list[Assay], notes: list[str]) -> list[Assay]:
    notes += [note for assay in assays for note in assay.notes]
    kept = [assay for assay in assays if len(set(assay.scores)) > 1]
    if constant := [assay.name for assay in assays if len(set(assay.scores)) == 1]:
        reason = f"Spearman is undefined for {listing(constant)}, whose scores are all equal"
        if not kept:
            raise DataError(f"{reason}. Check data.label_column.")
        notes.append(f"{reason}: left out.")
    return kept


def _protein(assay: Assay) -> str:
    return hashlib.sha256(assay.sequence.encode()).hexdigest()[:16]


def _digest(assays: Assays) -> str:
    content = [(s, a.sequence, a.variants, a.scores) for s in sorted(assays) for a in assays[s]]
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()[:16]


def _holds_training_data(assays: Assays, like: dict[str, Any], uncut: str | None) -> bool:
    if uncut:  # the proteins alone cannot tell it from new assays of the same proteins
        return uncut == like.get("uncut")
    pool = {_protein(assay) for assay in assays.get("train", assays.get(UNSPLIT, []))}
    trained_on = set(like["trained_on"])
    return pool > trained_on or (pool == trained_on and "val" in assays)


def _as_new_data(assays: Assays, like: dict[str, Any], notes: list[str]) -> Assays:
    assays = {split or "test": members for split, members in assays.items()}
    for split in sorted(assays.keys() - {"train"}):
        unseen = [assay for assay in assays[split] if _protein(assay) not in like["trained_on"]]
        if seen := [assay.name for assay in assays[split] if assay not in unseen]:
            outcome = ": left out" if unseen else ""
            notes.append(f"The model was trained on the protein of {listing(seen)}{outcome}.")
            assays[split] = unseen or assays[split]
    return assays


def _cut(assays: Assays, root: Path, val: float, test: float, seed: int) -> Assays:
    """Make the missing splits from whole proteins of the training data."""
    splits = {split or "train": members for split, members in assays.items()}
    if "train" not in splits:
        raise DataError(f"data.source: {root} has no train folder with assays.")
    proteins = sorted({assay.sequence for assay in splits["train"]})
    random.Random(seed).shuffle(proteins)
    sizes = {
        split: max(1, round(fraction * len(proteins)))
        for split, fraction in (("val", val), ("test", test))
        if fraction and split not in splits
    }
    if (needed := sum(sizes.values()) + 1) > len(proteins):
        raise DataError(
            f"Splits are by protein, and need {needed} wild types, but {root} has {len(proteins)} "
            "to cut them from. Add assays of other proteins, or lower data.val_fraction, or set "
            "data.test_fraction=0."
        )
    for split, size in sizes.items():
        chosen, proteins = set(proteins[:size]), proteins[size:]
        splits[split] = [assay for assay in splits["train"] if assay.sequence in chosen]
        splits["train"] = [assay for assay in splits["train"] if assay.sequence not in chosen]
    return splits


def _check_disjoint(assays: Assays) -> None:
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
    rows = []
    for number, assay in enumerate(tqdm(assays, "Encoding", unit=" assays", delay=2)):
        ranks = standard_ranks(torch.tensor(assay.scores, dtype=torch.float64)).float()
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
