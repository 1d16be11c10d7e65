"""The variants that an argument of `geolip predict` means."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from geolip_data import DataError
from geolip_data.protein import (
    TABLE_SUFFIXES,
    clean_sequence,
    every_substitution,
    name_variant,
    parse_mutant,
    read_fasta,
    read_mutants,
)

WITH_MUTANT = re.compile(r"(.+?)((?::[A-Za-z]\d+[A-Za-z*])+)")


def named_variants(
    argument: str, settings: dict[str, Any]
) -> Iterator[tuple[str, tuple[str, str]]]:
    """`RECORD:MUTANT` and the raw input, for an assay's variants, for every substitution of a
    FASTA or a bare sequence, or for the one mutant that follows either after a colon.
    `settings` are those of `read_mutants`."""
    source, mutant = argument, None
    if not _is_file(argument) and (match := WITH_MUTANT.fullmatch(argument)):
        source, mutant = match[1], match[2][1:].upper()
    if _is_file(source) and Path(source).suffix.lower() in TABLE_SUFFIXES and not mutant:
        yield from _assay_variants(Path(source), settings)
        return
    for record, sequence in _records(source).items():
        if mutant:
            parse_mutant(mutant, sequence)
        for each in [mutant] if mutant else every_substitution(sequence):
            yield f"{record}:{each}", (sequence, each)


def _is_file(text: str) -> bool:
    return os.path.isfile(text)  # noqa: PTH113 - Path.is_file raises on a sequence's length


def _records(source: str) -> dict[str, str]:
    if _is_file(source):
        return read_fasta(Path(source))
    # Most words spell a peptide, so a mistyped file name must not pass for one.
    if not re.fullmatch(r"[A-Z\s]+\*?", source):
        hint = " Write SEQUENCE:MUTANT or, in Python, a list of pairs [(SEQUENCE, MUTANT)]."
        raise DataError(
            f"{source[:200]!r} is neither a file nor a protein sequence in capitals."
            + (hint if WITH_MUTANT.fullmatch(f"_:{source}") else "")
        )
    return {"sequence": clean_sequence(source, "The sequence")}


def _assay_variants(path: Path, settings: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    sequence, mutants = read_mutants(path, **settings)
    for written, variant in mutants:
        if variant is None:
            yield f"{path.stem}:{written}", DataError("It is not a substitution like A24G.")
            continue
        name = name_variant(variant, sequence, settings["offset"]) or "WT"
        raw = name_variant(variant, sequence) or f"{sequence[0]}1{sequence[0]}"
        yield f"{path.stem}:{name}", (sequence, raw)
