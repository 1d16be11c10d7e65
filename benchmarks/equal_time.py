"""Configs trained for the same CPU time, each with its own learning rate, on three seeds.

python -m benchmarks.equal_time PRESET [KEY=VALUE...] --vary "K=V K=V"... [--rates R...]

The schedule follows the clock of one thread, so a busy machine favours no config. With `--rates`,
each config first picks its rate on validation data, on a seed that is not reported.
"""

import argparse
import itertools
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from multiprocessing import get_context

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


def train(preset: str, seconds: float, test: bool, settings: list[str]) -> dict[str, float]:
    torch.set_num_threads(1)
    config = load_config(preset, settings)
    data = data_of(preset, tuple(each for each in settings if each.startswith("data.")))
    trainer, order = Trainer(config, data), torch.Generator().manual_seed(config.seed)
    size, split = config.train.batch_size, trainer.train_split
    batches = itertools.chain.from_iterable(split.batches(size, order) for _ in itertools.count())
    start, steps = time.process_time(), 0
    while (progress := (time.process_time() - start) / seconds) < 1:
        trainer.step(next(batches), progress)
        steps += 1
    found = {"parameters": trainer.task.count_parameters(), "steps": float(steps)}
    for name, rows in {"val": data.val, "test": data.test if test else None}.items():
        if rows:
            with torch.no_grad():
                scores = trainer.task.score(trainer.network.eval(), rows.batches(size))
            found[f"{name}/{trainer.task.metric}"] = scores[trainer.task.metric]
    sign = 1 if trainer.task.maximize else -1
    return found | {"merit": sign * found[f"val/{trainer.task.metric}"]}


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
    parser.add_argument("--seconds", type=float, default=30)
    parser.add_argument("--vary", nargs="+", default=[""], help="the configs, each as overrides")
    parser.add_argument("--rates", nargs="+", default=[], help="learning rates to choose among")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--test", action="store_true", help="score the test split too")
    parser.add_argument("--jobs", type=int, default=2)
    given = parser.parse_args()
    with ProcessPoolExecutor(given.jobs, get_context("spawn")) as pool:

        def start(test: bool, change: str, *more: str):  # type: ignore[no-untyped-def]
            settings = [*given.overrides, *change.split(), *more]
            return pool.submit(partial(train, given.preset, given.seconds, test, settings))

        tuning = {
            change: {
                r: start(False, change, f"train.lr={r}", f"seed={TUNING_SEED}") for r in given.rates
            }
            for change in given.vary
        }
        finals = {}
        for change, by_rate in tuning.items():
            if merits := {rate: run.result()["merit"] for rate, run in by_rate.items()}:
                print(
                    f"{change}:",
                    *(f"{rate} {abs(m):.4f};" for rate, m in merits.items()),
                    flush=True,
                )
                change = f"{change} train.lr={max(merits, key=merits.__getitem__)}"
            finals[change] = [start(given.test, change, f"seed={n}") for n in range(given.seeds)]
        for change, runs in finals.items():
            if runs:
                print(f"{change}: {summary([run.result() for run in runs])}", flush=True)


if __name__ == "__main__":
    main()
