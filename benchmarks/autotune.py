"""Autotune's model beside the default and the baselines, on test data.

python -m benchmarks.autotune DATA [--budget 10m] [--task TASK] [KEY=VALUE...]

It runs the command in a new store, so that any encoder's pass is on the clock. The winner and the
default are then trained again on seeds that the search never used, and scored on the test split.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from multiprocessing import get_context

import torch

from geolip_experiments.config import Config, load_config
from geolip_experiments.preparation import Setup
from geolip_experiments.tracking.store import open_store
from geolip_experiments.training.loop import Trainer
from geolip_tuning.results.leaderboard import Spread

SEEDS = (101, 102, 103)


def test_scores(config: Config) -> Spread:
    torch.set_num_threads(1)
    setup, scores = Setup.load(config := load_config(config)), []
    assert setup.data.test
    for seed in SEEDS:
        trainer = Trainer(load_config(config, {"seed": seed}), setup.data)
        list(trainer.epochs())
        scores.append(trainer.best_model().score(setup.data.test, "")[f"/{setup.task.metric}"])
    return Spread(scores)


def main(arguments: list[str]) -> None:
    start = time.monotonic()
    command = [sys.executable, "-m", "geolip_lab", "autotune", *arguments, "--json"]
    result = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    sweep, seconds = result["sweep"], time.monotonic() - start
    metric, trials = sweep["metric"].replace("val/", "test/"), [sweep["best"], sweep["trials"][0]]
    print(f"{seconds:.0f} s, {len(sweep['trials'])} trials. {sweep['verdict']}")
    print(f"Winner: {sweep['best']['params']}\nOn validation data: {sweep['rivals']}")
    print(f"The registered model's {metric}: {result['metrics'][metric]:.4f}")
    for baseline in result["baselines"]:
        print(f"{baseline['name']}: {baseline['metrics'][metric]:.4f}")
    with open_store() as store:
        configs = [store.config_of(store.find(trial["run_id"])) for trial in trials]
    with get_context("spawn").Pool(2) as pool:
        ours, theirs = pool.map(test_scores, configs)
    for name, trial, spread in zip(("winner", "default"), trials, (ours, theirs), strict=True):
        print(f"The {name} on fresh seeds: {spread}, {trial['n_parameters']:,} parameters")
    print(f"The difference is {'beyond' if ours.differs_from(theirs) else 'within'} seed noise.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home:
        os.environ.setdefault("GEOLIP_HOME", home)
        main(sys.argv[1:])
