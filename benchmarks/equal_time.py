"""Configs trained for the same CPU time, each with its own learning rate, on three seeds.

python -m benchmarks.equal_time PRESET [KEY=VALUE...] --vary "K=V K=V"... [--rates R...]

Each gets that time on one thread, and its schedule follows its own clock. They take turns of a
second, so that a machine whose speed varies favours none. With `--rates`, each config first picks
its rate on validation data, on a seed that is not reported.
"""

import argparse
import itertools
import statistics
import time
from functools import cache

import torch

from geolip_data import Dataset
from geolip_experiments.config import load_config
from geolip_experiments.home import Home
from geolip_experiments.tasks import load_data
from geolip_experiments.training.loop import Trainer

TUNING_SEED = 100


@cache
def data_of(preset: str, settings: tuple[str, ...]) -> Dataset:
    return load_data(load_config(preset, settings), Home().datasets)


class Rival:
    """A config in training, and the time that it has had."""

    def __init__(self, preset: str, settings: list[str]) -> None:
        config = load_config(preset, settings)
        self.data = data_of(preset, tuple(each for each in settings if each.startswith("data.")))
        self.trainer, self.size = Trainer(config, self.data), config.train.batch_size
        order, split = torch.Generator().manual_seed(config.seed), self.trainer.train_split
        passes = (split.batches(self.size, order) for _ in itertools.count())
        self.batches, self.seconds, self.steps = itertools.chain.from_iterable(passes), 0.0, 0

    def train(self, until: float, budget: float) -> None:
        while self.seconds < until:
            start = time.process_time()
            self.trainer.step(next(self.batches), self.seconds / budget)
            self.seconds += time.process_time() - start
            self.steps += 1

    @torch.no_grad()
    def results(self, test: bool) -> dict[str, float]:
        task, network = self.trainer.task, self.trainer.network.eval()
        found = {"parameters": task.count_parameters(), "steps": float(self.steps)}
        for name, rows in {"val": self.data.val, "test": self.data.test if test else None}.items():
            if rows:
                scores = task.score(network, rows.batches(self.size))
                found[f"{name}/{task.metric}"] = scores[task.metric]
        return found | {"merit": (1 if task.maximize else -1) * found[f"val/{task.metric}"]}


def train(given: argparse.Namespace, changes: list[str], test: bool) -> list[dict[str, float]]:
    rivals = [Rival(given.preset, [*given.overrides, *change.split()]) for change in changes]
    for second, rival in itertools.product(range(1, given.seconds + 1), rivals):
        rival.train(second, given.seconds)
    return [rival.results(test) for rival in rivals]


def with_best_rate(given: argparse.Namespace, change: str) -> str:
    tried = [f"{change} train.lr={rate}" for rate in given.rates]
    runs = train(given, [f"{each} seed={TUNING_SEED}" for each in tried], test=False)
    merits = {each: run["merit"] for each, run in zip(tried, runs, strict=True)}
    print(*(f"tuning {each}: {abs(merit):.4f}" for each, merit in merits.items()), sep="\n")
    return max(merits, key=merits.__getitem__)


def summary(runs: list[dict[str, float]]) -> str:
    def spread(values: list[float]) -> str:
        mean = f"{statistics.fmean(values):,.{4 if max(values) < 50 else 0}f}"
        varies = len(set(values)) > 1 and max(values) < 50
        return f"{mean} ± {statistics.stdev(values):.4f}" if varies else mean

    return "; ".join(f"{k} {spread([run[k] for run in runs])}" for k in runs[0] if k != "merit")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("preset")
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--seconds", type=int, default=30)
    parser.add_argument("--vary", nargs="+", default=[""], help="the configs, each as overrides")
    parser.add_argument("--rates", nargs="+", default=[], help="learning rates to choose among")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--test", action="store_true", help="score the test split too")
    given = parser.parse_args()
    torch.set_num_threads(1)
    changes = [with_best_rate(given, change) if given.rates else change for change in given.vary]
    by_seed = [
        train(given, [f"{change} seed={seed}" for change in changes], given.test)
        for seed in range(given.seeds)
    ]
    for change, *runs in zip(changes, *by_seed, strict=True):
        print(f"{change}: {summary(runs)}")


if __name__ == "__main__":
    main()
