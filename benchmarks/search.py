"""Our search beside others, replayed on LCBench's learning curves (Zimmer et al., 2021).

python -m benchmarks.search FOLDER [--tasks report|develop] [--clock epochs|seconds] [METHOD...]

FOLDER holds `model.onnx` and `encoding.json`: YAHPO Gym's surrogate (Pfisterer et al., 2022), from
slds-lmu/yahpo_data. It needs `pip install flaml`. A method's score is the best
validation accuracy that it has seen, and its budget is 20 whole trainings. Searches that take a
starting point get the middle of each range.
"""

import argparse
import json
import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial
from multiprocessing import Pool
from pathlib import Path
from types import SimpleNamespace
from typing import Any

os.environ |= {"ORT_DISABLE_TELEMETRY": "1", "OMP_NUM_THREADS": "1"}  # before the imports read them

import numpy as np
import optuna
import torch
from optuna.pruners import SuccessiveHalvingPruner
from optuna.samplers import RandomSampler, TPESampler

import geolip_lab as lab
from geolip_data import Dataset, Split
from geolip_data.portable.runtime import session
from geolip_experiments.config import load_config
from geolip_experiments.preparation import Setup
from geolip_experiments.tasks import built_in_task
from geolip_tuning.scheduling.queue import TrialQueue
from geolip_tuning.space import Space
from geolip_tuning.storage.ledger import Ledger

EPOCHS, TRAININGS, SEEDS = 52, 20, range(5)
SPACE: dict[str, tuple[Any, Any, bool]] = {  # low, high and log, in the surrogate's order
    "batch_size": (16, 512, True),
    "learning_rate": (1e-4, 0.1, True),
    "momentum": (0.1, 0.99, False),
    "weight_decay": (1e-5, 0.1, False),
    "num_layers": (1, 5, False),
    "max_units": (64, 1024, True),
    "max_dropout": (0.0, 1.0, False),
}
MIDDLE = {
    name: type(low)((low * high) ** 0.5 if log else (low + high) / 2)
    for name, (low, high, log) in SPACE.items()
}
POINTS = 100  # at which a budget is sampled

Step = tuple[float, float]  # what an epoch cost, and the accuracy after it
Train = Callable[[dict[str, Any]], list[Step]]


class Surrogate(built_in_task("recall")):  # type: ignore[misc]
    """A task with LCBench's settings as its options. Nothing trains it."""

    class Options(lab.Options):
        batch_size: int = MIDDLE["batch_size"]
        learning_rate: float = MIDDLE["learning_rate"]
        momentum: float = MIDDLE["momentum"]
        weight_decay: float = MIDDLE["weight_decay"]
        num_layers: int = MIDDLE["num_layers"]
        max_units: int = MIDDLE["max_units"]
        max_dropout: float = MIDDLE["max_dropout"]


def ours(train: Train, seed: int, **sweep: Any) -> Iterator[Step]:
    """The lab's own queue, study, sampler and pruner, with one worker."""
    space = {f"options.{k}": {"low": a, "high": b, "log": log} for k, (a, b, log) in SPACE.items()}
    settings = {"name": "replay", "task": "benchmarks.search:Surrogate", "seed": seed}
    sweep = {"space": space, "trials": None, "time": "999d", "confirm_top": 0} | sweep
    config = load_config(settings | {"train.epochs": EPOCHS, "sweep": sweep})
    data = Dataset(rows := Split({"row": torch.zeros(1)}), rows, None, {})
    setup = Setup(config, data, Surrogate(config, {}), None, {"geolip.data": ""})
    database: Any = SimpleNamespace(
        name="replay", storage=optuna.storages.InMemoryStorage(), persist=lambda call: call()
    )
    study = Ledger(database, Space(setup))
    queue = TrialQueue(study, lambda: 1)
    while queue.fill():
        for outranked in queue.outranked():
            study.finish(replace(outranked, state="PRUNED"))
        trial = study.take()
        steps = train({key.removeprefix("options."): v for key, v in trial.settings.items()})
        best = np.maximum.accumulate([accuracy for _, accuracy in steps]).tolist()
        for epoch in range(trial.epochs + 1, EPOCHS + 1):
            yield steps[epoch - 1]
            so_far = {"value": best[epoch - 1], "curve": best[:epoch], "epochs": epoch}
            trial = study.update(trial.number, seconds=epoch * steps[0][0], **so_far)
            if epoch == EPOCHS or study.report(trial.number, epoch, best[epoch - 1]):
                study.finish(replace(trial, state="COMPLETE" if epoch == EPOCHS else "PRUNED"))
                break
            if queue.must_pause(trial):
                study.pause(trial.number)
                break
        queue.proposer.learn(study.results[trial.number])


def stock(train: Train, seed: int, sampler: Any, first: int, factor: int = 3) -> Iterator[Step]:
    """Optuna by itself, with ASHA from the epoch `first`."""
    pruner = SuccessiveHalvingPruner(first, factor)
    study = optuna.create_study(direction="maximize", sampler=sampler(seed=seed), pruner=pruner)
    rungs = {first * factor**rung for rung in range(6)}
    while True:
        trial, best = study.ask(), 0.0
        settings = {
            name: (trial.suggest_int if type(a) is int else trial.suggest_float)(
                name, a, b, log=log
            )
            for name, (a, b, log) in SPACE.items()
        }
        for epoch, step in enumerate(train(settings), 1):
            yield step
            best = max(best, step[1])
            if epoch in rungs and epoch < EPOCHS:
                trial.report(best, epoch)
                if trial.should_prune():
                    study.tell(trial, state=optuna.trial.TrialState.PRUNED)
                    break
        else:
            study.tell(trial, best)


def flaml(train: Train, seed: int, first: int) -> Iterator[Step]:
    """BlendSearch with FLAML's own scheduler. A config that it trains for longer goes on from
    where it was, as ours do. Its searcher is used directly, so that it starts no Ray."""
    from flaml import BlendSearch, tune

    ranges: dict[tuple[type, bool], Any] = {
        (int, True): tune.lograndint,
        (int, False): tune.randint,
    }
    ranges |= {(float, True): tune.loguniform, (float, False): tune.uniform}
    space = {k: ranges[type(a), log](a, b + (type(a) is int)) for k, (a, b, log) in SPACE.items()}
    resources = {"resource_attr": "epochs", "min_resource": first, "max_resource": EPOCHS}
    search = BlendSearch(
        *("accuracy", "max", space),
        points_to_evaluate=[MIDDLE],
        low_cost_partial_config={},
        cost_attr="cost",
        seed=seed,
        **resources | {"reduction_factor": 3} if first < EPOCHS else {},
    )
    done: dict[str, int] = {}
    for number in range(20_000):
        if (config := search.suggest(str(number))) is None:
            continue
        settings = {name: config[name] for name in SPACE}
        steps = train(settings)[: round(config.get("epochs", EPOCHS))]
        yield from steps[done.get(str(settings), 0) :]
        done[str(settings)] = max(len(steps), done.get(str(settings), 0))
        result = {"accuracy": max(a for _, a in steps), "cost": sum(cost for cost, _ in steps)}
        flat = {f"config/{name}": value for name, value in config.items()}
        search.on_trial_complete(str(number), result | flat | {"config": config})


METHODS: dict[str, Callable[[Train, int], Iterator[Step]]] = {
    "random": partial(stock, sampler=RandomSampler, first=EPOCHS),
    "prior+asha": partial(ours, sampler="prior", pruner="asha"),
    "prior+asha-costless": partial(ours, sampler="prior", pruner="asha", time=None, trials=10**6),
    "prior+asha-confirming": partial(ours, sampler="prior", pruner="asha", confirm_top=2),
    "tpe+median": partial(ours, sampler="tpe", pruner="median"),
    "tpe+asha": partial(ours, sampler="tpe", pruner="asha"),
    **{
        f"optuna-{name}-{first}-{factor}": partial(stock, sampler=kind, first=first, factor=factor)
        for name, kind in (("random", RandomSampler), ("tpe", TPESampler))
        for first, factor in ((2, 3), (3, 4), (5, 3), (5, 4), (8, 3))
    },
    **{f"flaml-{first}": partial(flaml, first=first) for first in (2, 6, 17, EPOCHS)},
}


@cache
def surrogate(folder: Path) -> Any:
    return session(folder / "model.onnx", threads=1)


def replay(folder: Path, timed: bool, method: str, task: int, seed: int) -> np.ndarray:
    """The best accuracy yet, at each hundredth of the budget."""

    def train(settings: dict[str, Any]) -> list[Step]:
        rows = [[epoch, *(settings[name] for name in SPACE)] for epoch in range(1, EPOCHS + 1)]
        inputs = {"x_cat": np.full((EPOCHS, 1), task, "int32"), "x_cont": np.array(rows, "float32")}
        seconds, accuracy = surrogate(folder).run(None, inputs)[0].T[:2].tolist()
        return [(seconds[-1] / EPOCHS if timed else 1, each) for each in accuracy]

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    budget, spent = TRAININGS * sum(cost for cost, _ in train(MIDDLE)), 0.0
    best = np.zeros(POINTS)
    for cost, accuracy in METHODS[method](train, seed):
        if (spent := spent + cost) > budget:
            break
        later = slice(int(np.ceil(POINTS * spent / budget - 1e-9)) - 1, None)
        best[later] = np.maximum(best[later], accuracy)
    return best


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("methods", nargs="*", default=list(METHODS))
    parser.add_argument("--tasks", choices=["develop", "report"], default="report")
    parser.add_argument("--clock", choices=["epochs", "seconds"], default="epochs")
    options = parser.parse_intermixed_args()
    codes = json.loads((options.folder / "encoding.json").read_bytes())["OpenML_task_id"]
    names = sorted(set(codes) - {"#na#", "167083"}, key=int)  # the 34 that YAHPO Gym uses
    tasks = [codes[name] for name in (names[:17] if options.tasks == "develop" else names[17:])]

    print(
        "Mean accuracy ± its standard error over seeds, at a quarter of the budget and at its end,"
    )
    print("and the share of the budget in which it reaches random search's final score.")
    with Pool() as pool:
        for method in dict.fromkeys(["random", *options.methods]):
            run = partial(replay, options.folder, options.clock == "seconds", method)
            found = pool.starmap(
                run, [(task, 100 * task + seed) for task in tasks for seed in SEEDS]
            )
            by_seed = np.reshape(found, (len(tasks), len(SEEDS), POINTS)).mean(0)
            mean, error = by_seed.mean(0), by_seed.std(0, ddof=1) / len(SEEDS) ** 0.5
            if method == "random":
                target = mean[-1]
            share = f"{1 + np.argmax(mean >= target)}%" if mean[-1] >= target else "never"
            scores = (f"{mean[n]:.2f} ± {error[n]:.2f}" for n in (POINTS // 4 - 1, -1))
            print(f"{method:<22}", *scores, share, sep="   ", flush=True)


if __name__ == "__main__":
    main()
