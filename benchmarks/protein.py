"""The protein task beside zero-shot scores, the ridge and the plain control, on three seeds.

python -m benchmarks.protein FOLDER [--test] [KEY=VALUE…]

FOLDER holds `train`, `validation` and `test`. The test split is scored only with `--test`.
"""

import argparse
import csv
import statistics
import time
from pathlib import Path

from geolip_data import Dataset, Split
from geolip_experiments.config import load_config
from geolip_experiments.home import Home
from geolip_experiments.tasks import load_data
from geolip_experiments.tasks.protein import scoring
from geolip_experiments.tasks.protein.ridge import Line
from geolip_experiments.training.loop import Trainer

SEEDS = (0, 1, 2)


def ridge_scores(data: Dataset, split: Split) -> list[dict[str, float]]:
    """For each assay."""
    rows = scoring.hold_out(Line(data.info), split.batches(4))
    assays = (rows["assay"] == number for number in rows["assay"].unique())
    return [scoring.measure({k: t[own] for k, t in rows.items()}, data.info, {}) for own in assays]


def compare_with_published(folder: Path, data: Dataset, splits: dict[str, Split]) -> None:
    """ProteinGym's figures are for masked marginals, in columns such as `esm2_8M`."""
    path = folder / "published-zero-shot.csv"
    if not (path.exists() and data.info["masked"]):
        return
    rows = list(csv.DictReader(path.read_text(encoding="utf-8").splitlines()))
    size = next((key for key in rows[0] if f"_{key[5:]}_" in data.info["encoder"]), None)
    if size is None:
        return
    published, gaps = {row["assay"]: float(row[size]) for row in rows}, []
    for name, split in splits.items():
        files = sorted((folder / name).glob("*.csv"))
        for file, scores in zip(files, ridge_scores(data, split), strict=True):
            ours, theirs = scores["zero_shot_spearman"], published[file.stem]
            gaps.append(abs(ours - theirs))
            print(f"{file.stem:<28} zero-shot {ours:6.3f}, published {theirs:6.3f}")
    print(f"Largest gap over {len(gaps)} assays: {max(gaps):.4f}")


def train_seeds(settings: list[str], data: Dataset, splits: dict[str, Split]) -> str:
    scores: dict[str, list[float]] = {name: [] for name in splits}
    start = time.process_time()
    for seed in SEEDS:
        trainer = Trainer(load_config("protein", [*settings, f"seed={seed}"]), data)
        list(trainer.epochs())
        model = trainer.best_model()
        for name, split in splits.items():
            scores[name].append(model.score(split, name)[f"{name}/spearman"])
        last = trainer.history[-1].metrics["val/spearman"]
        scores.setdefault("validation at the last epoch", []).append(last)
    seconds = (time.process_time() - start) / len(SEEDS)
    figures = [
        f"{name} {statistics.mean(values):.3f} ± {statistics.stdev(values):.3f}"
        for name, values in scores.items()
    ]
    cost = f"{model.parameters:,} parameters, {seconds:.0f} core-seconds a run"
    return ", ".join([*figures, cost])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("settings", nargs="*")
    parser.add_argument("--test", action="store_true")
    arguments = parser.parse_intermixed_args()
    settings = [f"data.source={arguments.folder}", *arguments.settings]
    data = load_data(load_config("protein", settings), Home().datasets)
    assert data.train and data.val and data.test
    splits = {"validation": data.val} | ({"test": data.test} if arguments.test else {})

    compare_with_published(arguments.folder, data, {"train": data.train} | splits)
    for name, split in splits.items():
        assays = ridge_scores(data, split)
        for label, key in (("zero-shot", "zero_shot_spearman"), ("ridge", "spearman")):
            print(f"{label}: {name} {statistics.mean(assay[key] for assay in assays):.3f}")
    for architecture in ("geometric", "plain"):
        result = train_seeds([*settings, f"model.architecture={architecture}"], data, splits)
        print(f"{architecture}: {result}", flush=True)


if __name__ == "__main__":
    main()
