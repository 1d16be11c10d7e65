"""Made store.tar.xz and expected.json, with the release of format 1 (commit 621ca79) installed.

    OMP_NUM_THREADS=1 python tests/format-1/make.py

It uses that release's internals, to stop work at a known point. Never run it with a later one.
"""

import json
import os
import random
import shutil
import signal
import sys
import tarfile
import tempfile
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

import geolip_lab as lab

HERE = Path(__file__).parent.resolve()
SEVEN = HERE.parents[1] / "docs/images/seven.png"
SMALL = {"data.limit": 64}
TEXTS = ["a cat by the pond", "the old dog, 42"]


def interrupt_at(count):
    calls = []

    def interrupt(*arguments):
        calls.append(arguments)
        if len(calls) == count:
            signal.raise_signal(signal.SIGINT)

    return interrupt


def fill(work):
    finished = lab.train("smoke", {"name": "finished"})
    lab.promote(finished["run_id"], "digits")

    with (
        patch("geolip_experiments.loop.Trainer.checkpoint_due", True),
        patch("geolip_experiments.run._TrackedRun._note_execution", interrupt_at(3)),
        suppress(KeyboardInterrupt),
    ):
        lab.train("smoke", SMALL | {"name": "interrupted", "train.epochs": 4, "data.shift": 1})

    rng, words = random.Random(0), ["the", "pond", "by", "old", "a"]
    rows = [f"{kind} {' '.join(rng.choices(words, k=4))},{kind}" for kind in ["cat", "dog"] * 100]
    (work / "pets.csv").write_text("\n".join(["text,label", *rows]))
    lab.promote(lab.train("text", {"data.source": "pets.csv"})["run_id"], "pets")

    lab.promote(lab.train("smoke", {"task": "digit_sum:DigitSum", "name": "own"})["run_id"], "sums")

    stop = "geolip_tuning.display.Display.finished"
    with patch(stop, interrupt_at(2)), suppress(KeyboardInterrupt):
        lab.sweep("smoke", SMALL, name="half")
    with (
        patch(stop, interrupt_at(1)),
        patch("geolip_tuning.autotune.budget.Budget.left", lambda self: 8),
        patch("geolip_tuning.autotune.schedule.Schedule.takes", lambda *_: 0),
        patch("geolip_tuning.autotune.schedule.Schedule.epochs", lambda *_: 2),
        suppress(KeyboardInterrupt),
    ):
        few = {"data.limit": 32, "sweep.confirm_top": 1, "sweep.confirm_seeds": 2}
        lab.autotune("digits", few, budget="60s", model="tuned")


def observe():
    runs = lab.runs().drop("started").to_dicts()
    ids = {run["name"]: run["run_id"] for run in runs}
    inputs = {"digits": [SEVEN.read_bytes()], "pets": TEXTS, "sums": ["1234"]}
    return {
        "runs": runs,
        "leaderboard": lab.runs("half").to_dicts(),
        "predictions": {
            name: lab.predict(f"models:/{name}@champion", raw)["predictions"]
            for name, raw in inputs.items()
        },
        "test": lab.evaluate("models:/digits@champion")["metrics"],
        "resumed": lab.train(resume=ids["interrupted"])["metrics"],
        "smoke": lab.train("smoke", {"seed": 1})["metrics"],
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(work := Path(folder))
        sys.path.append(folder)
        shutil.copy(HERE / "digit_sum.py", work)
        fill(work)
        with tarfile.open(HERE / "store.tar.xz", "w:xz") as archive:
            archive.add("geolip-runs", filter=lambda m: None if "__pycache__" in m.name else m)
            archive.add("pets.csv")
        (HERE / "expected.json").write_text(json.dumps(observe(), indent=1) + "\n")
