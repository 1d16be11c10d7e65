"""Deep mutational scans: a table of mutants and scores, checked against its wild type."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from geolip_data.core.errors import DataError, listing
from geolip_data.protein.variants import (
    FASTA_SUFFIXES,
    NotASubstitution,
    Variant,
    WrongSite,
    clean_sequence,
    parse_mutant,
    read_fasta,
    split_mutant,
)
from geolip_data.reading import MUTANT_COLUMNS, Reading, reading_with
from geolip_data.sources.parts import as_new
from geolip_data.tables import Table, read_table

TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl", ".parquet", ".xlsx")
SCORE_COLUMNS = ("dms_score", "score", "fitness")


@dataclass(frozen=True)
class Assay:
    """The scored variants of one wild type."""

    name: str
    sequence: str
    variants: list[Variant]
    scores: list[float]
    notes: tuple[str, ...] = ()


def read_assay(path: Path, *, fasta: str | None = None, offset: int = 0, **settings: Any) -> Assay:
    """Rows that cannot be scored are left out and noted. One that contradicts the wild type is an
    error, since the rest may then fit only by chance."""
    reading = reading_with(**settings)
    table = reading.table(path, *MUTANT_COLUMNS, *SCORE_COLUMNS)
    column = _mutant_column(table)
    mutants = table.text(column)
    scores = table.numbers(
        _score_column(table, column, reading.label_column), reading.notation.decimal
    )
    sequence = _wild_type(table, mutants, fasta, offset)

    replicates: dict[object, tuple[Variant, list[float]]] = {}
    skipped: dict[str, list[int]] = defaultdict(list)
    parsed = _variants(table, mutants, sequence, offset)
    for line, variant, score in zip(table.lines, parsed, scores.tolist(), strict=True):
        if variant is None:
            skipped["not a substitution like A24G"].append(line)
        elif not variant:
            skipped["the same as the wild type"].append(line)
        elif not math.isfinite(score):
            skipped["no score"].append(line)
        else:
            key = variant if reading.averages else len(replicates)
            replicates.setdefault(key, (variant, []))[1].append(score)

    notes = _notes(path, skipped, len(mutants))
    if not replicates:
        raise DataError(" ".join([f"{path} holds no substitution with a score.", *notes]))
    variants, measured = zip(*replicates.values(), strict=True)
    unscored, count = len(skipped["no score"]), sum(map(len, measured))
    reading.check_skipped(path, unscored, unscored + count, notes)
    if repeats := count - len(variants):
        notes.append(f"{path.name}: {repeats:,} rows repeat a variant, whose scores are averaged.")
    means = [math.fsum(each) / len(each) for each in measured]
    return Assay(path.stem, sequence, list(variants), means, (*table.notes, *notes))


def read_mutants(
    path: Path, *, fasta: str | None = None, offset: int = 0, **settings: Any
) -> tuple[str, list[tuple[str, Variant | None]]]:
    """The wild type, and each row's mutant with its variant, if it is a substitution."""
    table = as_new(path, Reading(**settings), *MUTANT_COLUMNS).table(path, *MUTANT_COLUMNS)
    mutants = table.text(_mutant_column(table))
    sequence = _wild_type(table, mutants, fasta, offset)
    parsed = list(_variants(table, mutants, sequence, offset))
    if all(variant is None for variant in parsed):
        raise DataError(f"{path} holds no substitution like A24G.")
    return sequence, list(zip(mutants, parsed, strict=True))


def is_assay(path: Path) -> bool:
    """Whether a table has a column of substitutions, under one of the usual names."""
    with suppress(DataError):  # the task that reads it says what is wrong
        table = read_table(path, hints=MUTANT_COLUMNS)
        if (column := table.find("mutant", None, MUTANT_COLUMNS)) is not None:
            return "text" not in table.names and any(map(split_mutant, table.text(column)[:1000]))
    return False


def _variants(table: Table, mutants: list[str], wild: str, offset: int) -> Iterator[Variant | None]:
    """None for a change that is no substitution."""
    for line, mutant in zip(table.lines, mutants, strict=True):
        try:
            yield parse_mutant(mutant, wild, offset)
        except NotASubstitution:
            yield None
        except DataError as error:
            advice = _advice(mutants, wild) if isinstance(error, WrongSite) else ""
            raise DataError(f"{table.path}, line {line}: {error}{advice}") from None


def _notes(path: Path, skipped: dict[str, list[int]], rows: int) -> list[str]:
    return [
        f"{path.name}: skipped {len(lines):,} of {rows:,} rows ({reason}), at line "
        f"{', '.join(map(str, lines[:5]))}{', …' if lines[5:] else '.'}"
        for reason, lines in skipped.items()
    ]


def _mutant_column(table: Table) -> int:
    if (named := table.find("mutant", None, MUTANT_COLUMNS)) is not None:
        return named
    fitting = [i for i in range(len(table.names)) if any(map(split_mutant, table.text(i)[:20]))]
    if len(fitting) != 1:
        raise DataError(
            f"{table.path} needs a column named mutant, with entries such as A24G. Its columns "
            f"are {listing(table.names)}."
        )
    return fitting[0]


def _score_column(table: Table, mutants: int, given: Any) -> int:
    if (named := table.find("data.label_column", given, SCORE_COLUMNS)) is not None:
        return named
    if len(table.names) == 2:
        return 1 - mutants
    raise DataError(
        f"{table.path} has no column named score or DMS_score. Set data.label_column to the one "
        f"that holds the scores, among {listing(table.names)}."
    )


def _wild_type(table: Table, mutants: list[str], fasta: str | None, offset: int) -> str:
    path = Path(table.path)
    beside = (file for suffix in FASTA_SUFFIXES if (file := path.with_suffix(suffix)).is_file())
    if source := next(beside, Path(fasta).expanduser() if fasta else None):
        records = read_fasta(source)
        if len(records) > 1 and path.stem not in records:
            raise DataError(
                f"{source} holds {listing(records)}. Name the wild type's record {path.stem}."
            )
        return records.get(path.stem) or next(iter(records.values()))
    if (column := table.find("mutated_sequence", None, ("mutated_sequence",))) is not None:
        for line, mutant, mutated in zip(table.lines, mutants, table.text(column), strict=True):
            if parts := split_mutant(mutant):
                return _revert(mutated, parts, offset, f"{path}, line {line}: mutated_sequence")
    column = table.find("sequence", None, ("sequence",))
    if column is not None and len(wild := set(table.text(column))) == 1:
        return clean_sequence(wild.pop(), f"{path}: sequence")
    raise DataError(
        f"{path} has no wild type. Put {path.stem}.fasta beside it, or set data.fasta, or give "
        "it a mutated_sequence column, or a sequence column with the wild type in every row."
    )


def _revert(mutated: str, parts: list[tuple[str, int, str]], offset: int, what: str) -> str:
    residues = list(clean_sequence(mutated, what))
    for old, number, new in parts:
        site = number - offset - 1
        if not 0 <= site < len(residues) or residues[site] != new:
            raise DataError(f"{what} does not have {new} at {number}. Check data.offset.")
        residues[site] = old
    return "".join(residues)


def _advice(mutants: Sequence[str], sequence: str) -> str:
    """Names the offset under which every mutant fits, if there is just one."""
    claims = {(number, old) for mutant in mutants for old, number, _ in split_mutant(mutant)}
    sites = defaultdict(list)
    for site, residue in enumerate(sequence, 1):
        sites[residue].append(site)
    votes = Counter(number - site for number, old in claims for site in sites[old])
    fitting = [offset for offset, count in votes.items() if count == len(claims)]
    if len(fitting) == 1:
        return f" Every mutant fits with data.offset={fitting[0]}."
    return " Check the wild type and data.offset."
