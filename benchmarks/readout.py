"""The anchor read-out beside its controls, each tuned alike on validation data.

python -m benchmarks.readout text-pretrained data.source=PATH [KEY=VALUE...]

Each model climbs to its best learning rate in steps of three, and then tries a third of the
dropout. Its test rows are scored once for each seed, after those choices. With `--vary`, the
read-out instead tries each change by itself, and only validation data is scored.
"""

import argparse
import statistics
import time
from dataclasses import replace
from functools import cache

import torch

from benchmarks.heads import RIVALS, built_as, trained
from geolip_data import Dataset
from geolip_experiments.config import Config, load_config, override
from geolip_experiments.errors import TrainingError
from geolip_experiments.predictor import Predictor
from geolip_experiments.preparation import Setup


def tuned(config: Config, data: Dataset) -> Predictor:
    """For a score that is better when it is higher."""

    @cache
    def attempt(step: int, dropout: float) -> tuple[float, Predictor | None]:
        changes = {"train.lr": config.train.lr * 3.0**step, "model.dropout": dropout}
        try:
            model = trained(override(config, changes), data)
        except TrainingError:
            return -1, None
        return model.scores[f"val/{model.task.metric}"], model

    step, dropout = 0, config.model.dropout
    while (best := max((step, step - 1, step + 1), key=lambda n: attempt(n, dropout)[0])) != step:
        step = best
    _, model = max(attempt(step, dropout), attempt(step, dropout / 3), key=lambda each: each[0])
    assert model
    return model


def fewer(data: Dataset, rows: int | None) -> Dataset:
    """With some of the training rows, and without the linear model that was fitted to all."""
    assert data.train
    if rows is None:
        return data
    order = torch.randperm(len(data.train), generator=torch.Generator().manual_seed(0))
    info = {key: value for key, value in data.info.items() if key != "linear"}
    return replace(data, train=data.train.take(order[:rows]), start={}, info=info)


def noisy(data: Dataset, share: float) -> Dataset:
    """That share of the training rows gets the labels of another row."""
    assert data.train
    data, generator = fewer(data, len(data.train)), torch.Generator().manual_seed(1)
    assert data.train
    for key in {"label", "labels", "target"} & set(data.train.tensors):
        labels, count = data.train.tensors[key], int(share * len(data.train))
        labels[:count] = labels[torch.randint(len(labels), (count,), generator=generator)]
    return data


def vary(setup: Setup, changes: list[str], seeds: int) -> None:
    for change in ["", *changes]:
        configs = [load_config(setup.config, change.split(), {"seed": n}) for n in range(seeds)]
        models = [trained(config, setup.variant(config).data) for config in configs]
        print(
            f"{change or 'the preset'}:",
            spread([m.scores for m in models], f"val/{setup.task.metric}"),
            flush=True,
        )


def spread(results: list[dict[str, float]], key: str) -> str:
    scores = [100 * each[key] for each in results]
    return f"{key} {statistics.mean(scores):.2f} ± {statistics.stdev(scores):.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("preset")
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--models", nargs="+", choices=RIVALS, default=list(RIVALS))
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--rows", type=int, help="train on so many rows")
    parser.add_argument("--noise", type=float, help="the share of training labels that are wrong")
    parser.add_argument("--tune-rows", type=int, help="tune on so many rows, to save time")
    parser.add_argument("--vary", nargs="+", metavar="CHANGE", help="such as model.n_comp=1")
    given = parser.parse_args()
    setup = Setup.load(load_config(given.preset, given.overrides))
    if given.vary:
        vary(setup, given.vary, given.seeds)
        return
    for name in given.models:
        with built_as(name, setup.config, setup.data) as start:
            data = fewer(setup.variant(start).data, given.rows)
            data = noisy(data, given.noise) if given.noise else data
            first = tuned(start, fewer(data, given.tune_rows))
            results, config = [], first.config
            for seed in range(given.seeds):
                began, is_done = time.monotonic(), seed == config.seed and not given.tune_rows
                model = first if is_done else trained(override(config, {"seed": seed}), data)
                seconds = time.monotonic() - began
                results.append(model.scores | model.score_test(data))
            weights = model.parameters
        print(
            f"{name:<10}",
            *(spread(results, f"{split}/{setup.task.metric}") for split in ("val", "test")),
            f"rate {config.train.lr:.2g}, dropout {config.model.dropout:.2g}, {weights:,} weights",
            f"{seconds:.0f} s a run",
            sep="; ",
            flush=True,
        )


if __name__ == "__main__":
    main()
