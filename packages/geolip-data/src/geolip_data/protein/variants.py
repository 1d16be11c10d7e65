"""Protein sequences, FASTA files, and mutants such as `A24G`, `A24G:T30S` or `p.Ala24Gly`."""

import re
from collections.abc import Iterator
from pathlib import Path

from geolip_data.core.errors import DataError

AMINO_ACIDS = "ACDEFGHIKLMNPQRSTVWY"
RARE_RESIDUES = "BOUXZ"  # ESM-2 reads them, but no substitution from or to them is scored
FASTA_SUFFIXES = (".fasta", ".fa", ".faa", ".fas")
SUBSTITUTION = re.compile(rf"([{AMINO_ACIDS}])(-?[0-9]{{1,9}})([{AMINO_ACIDS}])")
HGVS = re.compile(r"(?:[\w.]+:)?P\.(.+)")
CODES = "ALA CYS ASP GLU PHE GLY HIS ILE LYS LEU MET ASN PRO GLN ARG SER THR VAL TRP TYR"
ONE_LETTER = dict(zip(CODES.split(), AMINO_ACIDS, strict=True))

Variant = tuple[tuple[int, int], ...]
"""Each substitution's site, from 0, and the index of its new residue in `AMINO_ACIDS`."""


class NotASubstitution(DataError):
    """A stop, an insertion, a deletion, or text that names no mutant."""


class WrongSite(DataError):
    """The mutant does not fit the wild type."""


def clean_sequence(text: str, what: str) -> str:
    """In capitals, without white space or a final stop."""
    sequence = "".join(text.split()).upper().removesuffix("*")
    if not sequence:
        raise DataError(f"{what} is empty.")
    if bad := re.search(f"[^{AMINO_ACIDS}{RARE_RESIDUES}]", sequence):
        raise DataError(f"{what} has {bad[0]!r} at position {bad.end()}, which is no amino acid.")
    if len(sequence) >= 30 and set(sequence) <= set("ACGTUN"):
        raise DataError(f"{what} looks like DNA or RNA. Translate it to amino acids.")
    return sequence


def read_fasta(path: Path) -> dict[str, str]:
    """Each record's sequence, by the first word of its header."""
    try:
        content = path.read_bytes()
    except OSError as error:
        raise DataError(f"Cannot read {path} ({error.strerror}).") from error
    encoding = "utf-16" if content[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"
    records: dict[str, list[str]] = {}
    name = path.stem
    for line in map(str.strip, content.decode(encoding, "replace").splitlines()):
        if line.startswith(">"):
            name = next(iter(line[1:].split()), path.stem)
            if name in records:
                raise DataError(f"{path} has two records named {name}. Rename one.")
            records[name] = []
        elif line and not line.startswith(";"):
            records.setdefault(name, []).append(line)
    if not records:
        raise DataError(f"{path} holds no sequence.")
    return {n: clean_sequence("".join(lines), f"{n} in {path}") for n, lines in records.items()}


def split_mutant(mutant: str) -> list[tuple[str, int, str]]:
    """Each substitution's old residue, number and new residue. Any other change gives none."""
    written = mutant.strip().upper()
    if hgvs := HGVS.fullmatch(written):  # p.[Thr3Ala;Ala12Gly]
        written = re.sub(r"[][()]", "", hgvs[1])
    written = re.sub(r"[A-Z]{3}", lambda code: ONE_LETTER.get(code[0], code[0]), written)
    matches = [SUBSTITUTION.fullmatch(part) for part in re.split(r"[\s:;,+/]+", written)]
    return [(m[1], int(m[2]), m[3]) for m in matches if m] if all(matches) else []


def parse_mutant(mutant: str, sequence: str, offset: int = 0) -> Variant:
    """Synonymous parts are checked and left out, so the wild type is the empty variant."""
    if not (parts := split_mutant(mutant)):
        raise NotASubstitution(f"{mutant!r} is not a substitution such as A24G or A24G:T30S.")
    changes: dict[int, str] = {}
    for old, number, new in parts:
        site = number - offset - 1
        if not 0 <= site < len(sequence):
            raise WrongSite(
                f"{mutant} names residue {number}, but the wild type runs from {offset + 1} "
                f"to {offset + len(sequence)}."
            )
        if sequence[site] != old:
            raise WrongSite(
                f"{mutant} expects {old} at {number}, but the wild type has {sequence[site]}."
            )
        if changes.setdefault(site, new) != new:
            raise DataError(f"{mutant} changes residue {number} twice.")
    return tuple(
        (site, AMINO_ACIDS.index(new))
        for site, new in sorted(changes.items())
        if new != sequence[site]
    )


def name_variant(variant: Variant, sequence: str, offset: int = 0) -> str:
    return ":".join(f"{sequence[s]}{s + 1 + offset}{AMINO_ACIDS[new]}" for s, new in variant)


def every_substitution(sequence: str) -> Iterator[str]:
    for number, old in enumerate(sequence, 1):
        if old in AMINO_ACIDS:
            yield from (f"{old}{number}{new}" for new in AMINO_ACIDS if new != old)
