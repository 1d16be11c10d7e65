"""Kills, stops and steers one sweep at random moments, then audits what was recorded.

python -m benchmarks.soak [--kills 20] [--trials 80] [--seed 0]
"""

import argparse
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from typing import IO

import optuna
import psutil

import geolip_lab as lab
from geolip_dashboards.queries.runs import read_history
from geolip_experiments.tracking import tags
from geolip_experiments.tracking.store import Store, open_store, study_of

STATUS = {"COMPLETE": "FINISHED", "PRUNED": "KILLED", "FAIL": "FAILED"}
EPOCHS = 30
SEARCH = ("sweep.pruner=asha", "sweep.sampler=prior")


def audit(store: Store, name: str, trials: int, storage: str | None = None) -> None:
    """Each trial is recorded once, in one state, with each epoch of each metric once."""
    storage = storage or f"sqlite:///{store.home.path}/optuna.db"
    sweep = store.find(name)
    study = optuna.load_study(study_name=study_of(sweep), storage=storage)
    runs = store.search({tags.SWEEP: sweep.info.run_id}, deleted=True)
    assert sweep.info.status == "FINISHED", sweep.info.status
    assert sorted(int(run.data.tags[tags.TRIAL]) for run in runs) == list(range(trials))
    assert len(study.trials) == trials
    for run in runs:
        trial, metrics = study.trials[int(run.data.tags[tags.TRIAL])], run.data.metrics
        assert trial.state.name == run.data.tags[tags.STATE] != "FAIL", run.data.tags
        assert run.info.status == STATUS[trial.state.name]
        assert trial.value == metrics.get("best/accuracy")
        epochs = trial.user_attrs["outcome"]["epochs"]
        assert trial.state.name == "PRUNED" or epochs == int(run.data.params["train.epochs"])
        whole, rows = list(range(1, epochs + 1)), store.history(run)
        assert [report.epoch for report in read_history(store, run)] == whole
        for key in metrics:
            steps = sorted(row.step for row in rows if row.key == key)
            expected = whole[-1:] if key.startswith(("geometry/", "system/", "test/")) else whole
            assert steps == expected, (trial.number, key, steps)


def launch(trials: int, log: IO[str]) -> subprocess.Popen[bytes]:
    arguments = ["sweep", "smoke", f"train.epochs={EPOCHS}", "--trials", str(trials), *SEARCH]
    return subprocess.Popen(
        [sys.executable, "-m", "geolip_lab", *arguments], stdout=log, stderr=log
    )


def workers(driver: subprocess.Popen[bytes]) -> list[psutil.Process]:
    with suppress(psutil.Error):
        children = psutil.Process(driver.pid).children(recursive=True)
        return [child for child in children if child.name().startswith("ray::Worker")]
    return []


def soak(kills: int, trials: int, rng: random.Random, log: IO[str]) -> Counter[str]:
    done: Counter[str] = Counter()
    driver = launch(trials, log)
    plan = ["SIGKILL", "add", "worker", "SIGKILL", "stop", "SIGTERM", "prune", "worker", "SIGINT"]
    while done.total() < kills:
        kind = plan[done.total() % len(plan)]
        if kind == "SIGKILL" and rng.random() < 0.2:
            time.sleep(rng.uniform(3, 9))  # perhaps while the sweep is still being set up
        else:
            while not workers(driver) and driver.poll() is None:
                time.sleep(0.1)
            time.sleep(rng.uniform(0, 7))
        assert driver.poll() is None, f"The sweep ended after {done.total()} kills: raise --trials."
        if kind == "add":
            lab.add("smoke", {"model.dropout": 0.5 + done[kind] / 100})
        elif kind == "prune":
            try:
                lab.stop("smoke", trial=lab.status()["sweeps"][0]["running"][0]["number"])
            except (IndexError, lab.UserError):  # it ended meanwhile
                continue
        elif kind != "worker":
            lab.stop("smoke") if kind == "stop" else driver.send_signal(signal.Signals[kind])
            driver.wait()
            driver = launch(trials, log)
        elif victims := workers(driver):
            rng.choice(victims).kill()
        else:
            continue
        done[kind] += 1
    assert driver.wait() == 0
    added = lab.runs("smoke").drop_nulls("model.dropout") if done["add"] else ()
    assert len(added) == done["add"]
    return done


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for flag, default in (("--kills", 20), ("--trials", 80), ("--seed", 0)):
        parser.add_argument(flag, type=int, default=default)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as home, tempfile.TemporaryFile("w+") as log:
        os.environ.update(GEOLIP_HOME=home, MLFLOW_TRACKING_URI="", OPTUNA_STORAGE="")
        try:
            done = soak(options.kills, options.trials, random.Random(options.seed), log)
            with open_store() as store:
                audit(store, "smoke", options.trials)
        except AssertionError:
            log.seek(0)
            print(log.read(), file=sys.stderr)
            raise
    print(f"After {dict(done)}: {options.trials} trials, one run each, no step lost or doubled.")


if __name__ == "__main__":
    main()
