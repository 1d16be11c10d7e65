"""Deep mutational scans, encoded by a frozen ESM-2."""

from geolip_data.protein.assays import TABLE_SUFFIXES, is_assay, read_mutants
from geolip_data.protein.encoder import Encoder, Encoding
from geolip_data.protein.loading import load_proteins
from geolip_data.protein.rows import RESIDUES, WINDOW, stack_rows, substitution_places, variant_rows
from geolip_data.protein.variants import (
    AMINO_ACIDS,
    FASTA_SUFFIXES,
    Variant,
    clean_sequence,
    every_substitution,
    name_variant,
    parse_mutant,
    read_fasta,
)

__all__ = [
    "AMINO_ACIDS",
    "FASTA_SUFFIXES",
    "RESIDUES",
    "TABLE_SUFFIXES",
    "WINDOW",
    "Encoder",
    "Encoding",
    "Variant",
    "clean_sequence",
    "every_substitution",
    "is_assay",
    "load_proteins",
    "name_variant",
    "parse_mutant",
    "read_fasta",
    "read_mutants",
    "stack_rows",
    "substitution_places",
    "variant_rows",
]
