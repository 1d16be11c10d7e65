"""The time and memory of everyday commands on large stores, beside the first release.

python -m benchmarks.commands [--commit 621ca79] [--rounds 3]

Each version makes its own sweep of four 10-epoch trials. Their rows in MLflow's database are then
copied, with other rates and scores, until there are 300 and 3,000 trials.
"""

import argparse
import json
import os
import random
import shutil
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path
from uuid import uuid4

ROOT = Path(__file__).parents[1]
SEEDED = 4  # trials
LAB = ("-m", "geolip_lab")
COMMANDS = [
    (3000, "runs"),
    (3000, "runs smoke"),
    (300, "report smoke"),
    (3000, "promote smoke --model digits"),
]


class Version:
    """A checkout, and a store that it made."""

    def __init__(self, checkout: Path, folder: Path) -> None:
        sources = [each for glob in ("src", "*/src", "*/*/src") for each in checkout.glob(glob)]
        self.folder, self.database = folder, folder / "geolip-runs/mlflow.db"
        self.environment = os.environ | {
            "PYTHONPATH": os.pathsep.join(map(str, sources)),
            "GEOLIP_HOME": str(self.database.parent),
            "MLFLOW_TRACKING_URI": "",
            "OPTUNA_STORAGE": "",
        }
        folder.mkdir()
        self.run(
            *LAB, "sweep", "smoke", "train.epochs=10", "sweep.pruner=none", f"--trials={SEEDED}"
        )
        self.bytes = {}
        for trials in (SEEDED, 300, 3000):
            grow(self.database, trials)
            self.run(*LAB, "runs", "smoke")  # which marks the winner among the copies
            self.bytes[trials] = self.database.stat().st_size
            shutil.copy(self.database, folder / f"{trials}.db")

    def restore(self, trials: int) -> None:
        shutil.copy(self.folder / f"{trials}.db", self.database)

    def run(self, *arguments: str) -> tuple[float, float]:
        """Its seconds, and its peak memory in MB."""
        start = time.perf_counter()
        with (log := self.folder / "log").open("w") as file:
            process = subprocess.Popen(
                [sys.executable, *arguments],
                env=self.environment,
                cwd=self.folder,
                stdout=file,
                stderr=file,
            )
            _, status, usage = os.wait4(process.pid, 0)
        assert status == 0, log.read_text()
        return time.perf_counter() - start, usage.ru_maxrss / 1e3


def grow(path: Path, trials: int) -> None:
    rng = random.Random(trials)
    with closing(sqlite3.connect(path, isolation_level=None)) as database:

        def copy(table: str, column: str, old: str, **changes: str) -> None:
            names = [row[1] for row in database.execute(f"PRAGMA table_info({table})")]
            values = ", ".join(f":{name}" if name in changes else f'"{name}"' for name in names)
            query = f"INSERT INTO {table} SELECT {values} FROM {table} WHERE {column} = :old"
            database.execute(query, changes | {"old": old})

        query = "SELECT run_uuid, value FROM tags WHERE key = 'geolip.settings' ORDER BY rowid"
        found = database.execute(query).fetchall()
        database.execute("BEGIN")
        for number in range(len(found), trials):
            (old, settings), new = found[number % SEEDED], uuid4().hex
            for table in ("runs", "tags", "params", "metrics", "latest_metrics"):
                copy(table, "run_uuid", old, run_uuid=new)
            query = "SELECT input_uuid FROM inputs WHERE destination_id = ?"
            for (link,) in database.execute(query, [old]).fetchall():
                copy(
                    "inputs",
                    "input_uuid",
                    link,
                    input_uuid=(own := uuid4().hex),
                    destination_id=new,
                )
                copy("input_tags", "input_uuid", link, input_uuid=own)
            settings = json.dumps(json.loads(settings) | {"train.lr": rng.uniform(1e-3, 1e-2)})
            for key, value in (("trial", number), ("settings", settings), ("default", "False")):
                query = "UPDATE tags SET value = ? WHERE run_uuid = ? AND key = ?"
                database.execute(query, (value, new, f"geolip.{key}"))
            query = "UPDATE latest_metrics SET value = value * ? WHERE run_uuid = ? AND key = ?"
            database.execute(query, (rng.random(), new, "best/accuracy"))
        database.commit()
        database.execute("VACUUM")


def show(name: str, rivals: tuple[str, str], rounds: list[list[tuple[float, float]]]) -> None:
    (seconds, mb), (our_seconds, our_mb) = (
        map(statistics.median, zip(*side, strict=True)) for side in zip(*rounds, strict=True)
    )
    print(
        f"{name}: {rivals[0]} {seconds:.2f} s, {mb:.0f} MB; {rivals[1]} {our_seconds:.2f} s, "
        f"{our_mb:.0f} MB. Ratios {our_seconds / seconds:.2f} and {our_mb / mb:.2f}.",
        flush=True,
    )


def main(commit: str, rounds: int, scratch: Path) -> None:
    files = subprocess.check_output(["git", "archive", commit], cwd=ROOT)
    (checkout := scratch / "checkout").mkdir()
    subprocess.run(["tar", "-x", "-C", checkout], input=files, check=True)
    old, new = Version(checkout, scratch / "old"), Version(ROOT, scratch / "new")
    then, now = ((each.bytes[300] - each.bytes[SEEDED]) / (300 - SEEDED) for each in (old, new))
    print(f"A trial takes {now / 1e3:.0f} KB, against {then / 1e3:.0f} KB: {now / then:.2f}.")
    for trials, command in COMMANDS:
        costs = []
        for _ in range(rounds):
            old.restore(trials)
            new.restore(trials)
            costs.append([each.run(*LAB, *command.split()) for each in (old, new)])
        show(f"{command}, {trials} trials", (commit, "now"), costs)
    floor = statistics.median(new.run("-c", "import torch, mlflow")[0] for _ in range(rounds))
    print(f"Importing torch and MLflow takes {floor:.2f} s.")
    predict = (*LAB, "predict", "models:/digits@champion", str(ROOT / "docs/images/seven.png"))
    costs = [[new.run("-c", "import torch"), new.run(*predict)] for _ in range(rounds)]
    show("predict", ("importing torch", "predicting"), costs)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--commit", default="621ca79")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        main(options.commit, options.rounds, Path(folder))
