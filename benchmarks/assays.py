"""Learning within each assay, on ProteinGym's own folds, beside its published scores.

python -m benchmarks.assays FOLDER [--encoder NAME]

FOLDER holds assays in subfolders, `published-folds.parquet` and `published-supervised.csv`. An
interval's coverage in one fold is that of the width which the other four folds give.
"""

import argparse
import statistics
from collections import defaultdict
from pathlib import Path

import polars as pl
import torch

from geolip_data.protein import Encoder, Encoding, parse_mutant, read_fasta, substitution_places
from geolip_experiments.home import Home
from geolip_experiments.tasks._fitting import half_width
from geolip_experiments.tasks._shared import spearman
from geolip_experiments.tasks.protein.gaussian_process import EffectTable, fit_effects

SCHEMES = ("random", "modulo", "contiguous")
PEERS = ("ESM-1v Embeddings", "Kermut")


def cross_validate(
    encoding: Encoding, sequence: str, rows: pl.DataFrame, scheme: str
) -> dict[str, float]:
    places = substitution_places([parse_mutant(mutant, sequence) for mutant in rows["mutant"]])
    scores, folds = (torch.tensor(rows[name].to_list()) for name in ("score", f"fold_{scheme}_5"))
    scores = (scores - scores.mean()) / scores.std()
    values, inside = torch.zeros(len(rows)), torch.zeros(len(rows))
    for held in (folds == fold for fold in range(5)):
        model = EffectTable(fit_effects(encoding, sequence, places[~held], scores[~held]))
        values[held] = model({"places": places[held]})
    for held in (folds == fold for fold in range(5)):
        inside[held] = (
            (values - scores)[held].abs() <= half_width((values - scores)[~held])
        ).float()
    return {"ours": spearman(values, scores), "coverage": inside.mean().item()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--encoder", default="facebook/esm2_t12_35M_UR50D")
    given, found = parser.parse_args(), defaultdict(list)
    encoder = Encoder(given.encoder, masked=False, cache=Home().datasets)
    folds = pl.read_parquet(given.folder / "published-folds.parquet")
    published = pl.read_csv(given.folder / "published-supervised.csv")
    for name in folds["assay"].unique().sort():
        (path,) = given.folder.glob(f"*/{name}.csv")
        (sequence,) = read_fasta(path.with_suffix(".fasta")).values()
        rows = pl.read_csv(path).join(folds.filter(assay=name), on="mutant", maintain_order="left")
        for scheme in SCHEMES:
            theirs = published.filter(assay=name, scheme=scheme).select(PEERS).row(0, named=True)
            scores = cross_validate(encoder.encode(sequence, ()), sequence, rows, scheme) | theirs
            print(
                name, scheme, *(f"{key} {value:.3f}" for key, value in scores.items()), flush=True
            )
            for key, value in scores.items():
                found[key, scheme].append(value)
    for key in ("ours", *PEERS, "coverage"):
        print(key, *(f"{each} {statistics.mean(found[key, each]):.3f}" for each in SCHEMES))


if __name__ == "__main__":
    main()
