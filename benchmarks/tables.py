"""Autotune beside FLAML and AutoGluon, on the same rows, metric, cores and wall time.

python -m benchmarks.tables FOLDER --peers PYTHON [--seconds 120] [--seeds 0 1 2] [--only NAME...]

FOLDER holds TabArena's tables and a `tasks.csv`. Each seed holds out another third of the rows.
PYTHON is that of an environment with flaml[automl] and autogluon.tabular, and without Ray.
"""

import argparse
import json
import statistics
import subprocess
import tempfile
from collections import defaultdict
from pathlib import Path

import polars as pl
from sklearn.model_selection import train_test_split

from benchmarks.autotune import autotune


def write_splits(folder: Path, task: dict[str, str], seed: int, into: Path) -> None:
    (source,) = folder.glob(f"{task['dataset']}.*")
    rows = (pl.read_parquet if source.suffix == ".parquet" else pl.read_csv)(source)
    rows = rows.cast({name: pl.String for name in task["categorical"].split("|") if name})
    strata = None if task["problem_type"] == "regression" else rows[task["target"]].to_list()
    parts = train_test_split(range(len(rows)), test_size=1 / 3, random_state=seed, stratify=strata)
    for name, places in zip(("train", "test"), parts, strict=True):
        rows[places].write_parquet(into / f"{name}.parquet")


def ours(data: Path, task: dict[str, str], seed: int, seconds: int) -> dict[str, float]:
    """The champion's error, and that of its best baseline by their validation scores."""
    settings = [f"data.label_column={task['target']}", f"train.metric=val/{task['metric']}"]
    settings += [f"data.columns.{name}=category" for name in task["categorical"].split("|") if name]
    result, took = autotune([str(data), f"--budget={seconds}s", f"seed={seed}", *settings])
    scores = (
        each["metrics"][f"test/{task['metric']}"] for each in (result, result["baselines"][0])
    )
    error, baseline = (1 - each if task["metric"] == "roc_auc" else each for each in scores)
    return {"error": error, "seconds": took, "baseline": baseline}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--peers", help="the Python that has them")
    parser.add_argument("--seconds", type=int, default=120)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--only", nargs="+")
    given, ratios = parser.parse_args(), defaultdict(list)
    tasks = pl.read_csv(given.folder / "tasks.csv", infer_schema=False).fill_null("").to_dicts()
    for seed in given.seeds:
        for task in (each for each in tasks if each["dataset"] in (given.only or each.values())):
            with tempfile.TemporaryDirectory() as scratch:
                write_splits(given.folder, task, seed, Path(scratch))
                found = {"ours": ours(Path(scratch), task, seed, given.seconds)}
                for peer in ("flaml", "autogluon") if given.peers else ():
                    about = json.dumps(task | {"seed": seed, "seconds": given.seconds})
                    command = [given.peers, str(Path(__file__).with_name("peers.py")), peer, about]
                    done = subprocess.run(command, cwd=scratch, stdout=subprocess.PIPE, check=True)
                    found[peer] = json.loads(done.stdout.splitlines()[-1])
                    ratios[peer].append(found["ours"]["error"] / found[peer]["error"])
            print(task["dataset"], f"seed {seed}", json.dumps(found), flush=True)
    for peer, each in ratios.items():
        print(f"Our error is {statistics.mean(each):.3f} of that of {peer}, on average.")


if __name__ == "__main__":
    main()
