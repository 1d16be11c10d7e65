"""What a sweep costs beyond its training.

python -m benchmarks.sweeps stock    # beside the stock recipe, on the same 16 short trials
python -m benchmarks.sweeps busy     # the share of time that workers train, with long trials
python -m benchmarks.sweeps scale    # 300 tiny trials
"""

import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import psutil

import geolip_lab as lab
from geolip_experiments.config import Config, load_config
from geolip_experiments.preparation import Setup
from geolip_experiments.tracking import tags
from geolip_experiments.tracking.store import Store, open_store
from geolip_tuning.ray_backend.cluster import connect
from geolip_tuning.sweep import preview


@contextmanager
def new_store() -> Iterator[Store]:
    with tempfile.TemporaryDirectory() as home:
        os.environ.update(GEOLIP_HOME=home, MLFLOW_TRACKING_URI="", OPTUNA_STORAGE="")
        with open_store(create=True) as store:
            store.experiment_id("geolip")
            yield store


def timed(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def epochs_by_trial(store: Store) -> list[tuple[str, list[tuple[float, float]]]]:
    """In trial order: the worker, and when each epoch began and ended."""
    runs = sorted(store.search({tags.KIND: "trial"}), key=lambda r: int(r.data.tags[tags.TRIAL]))
    return [
        (
            run.data.tags["worker.pid"],
            sorted(
                (row.timestamp / 1000 - row.value, row.timestamp / 1000)
                for row in store.client.get_metric_history(run.info.run_id, "time/epoch_seconds")
            ),
        )
        for run in runs
    ]


def stock(slots: int) -> None:
    """Ray is running and the store exists before each clock starts. Workers start within it."""
    from benchmarks import stock_recipe

    settings = {"train.epochs": 4}
    config = load_config("smoke", settings)
    points = [sample["params"] for sample in preview(Setup.load(config), 16)["samples"]]
    seconds = defaultdict(list)
    for name in ["ours", "stock, best settings"] * 3 + ["stock, defaults"]:
        with new_store() as store:
            work: Callable[[], object]
            if name == "ours":
                work = partial(lab.sweep, "smoke", settings | {"sweep.start": points}, trials=16)
            else:
                tuned = slots if "best" in name else None
                work = partial(stock_recipe.run, config, points, store.uri, tuned)
            seconds[name].append(timed(work))
    for name, times in seconds.items():
        ratio = statistics.median(times) / statistics.median(seconds["ours"])
        print(f"{name}: {', '.join(f'{t:.1f}' for t in times)} s; {ratio:.2f} times ours")


def busy(slots: int) -> None:
    """From each worker's first epoch to its last, so start-up is left out."""
    with new_store() as store:
        sweep = lab.sweep("quickstart", ["train.epochs=16", "sweep.pruner=none"], trials=3 * slots)
        workers: dict[str, list[tuple[float, float]]] = defaultdict(list)
        for worker, epochs in epochs_by_trial(store):
            workers[worker] += epochs
    training = sum(end - start for epochs in workers.values() for start, end in epochs)
    held = sum(max(epochs)[1] - min(epochs)[0] for epochs in workers.values())
    lengths = [trial["seconds"] for trial in sweep["trials"]]
    print(f"Trials of {min(lengths):.0f} to {max(lengths):.0f} s: {training / held:.1%} training")


def scale(slots: int) -> None:
    # Model sizes are fixed, or the sampler's drift to larger ones would be counted as overhead.
    space = {key: {"low": 1e-4, "high": 0.1} for key in ("train.lr", "train.weight_decay")}
    settings = {"data.limit": 64, "sweep.space": space | {"model.dropout": space["train.lr"]}}
    memory, over = [], threading.Event()

    def watch() -> None:
        while not over.wait(0.5):
            memory.append((time.time(), psutil.Process().memory_info().rss / 1e6))

    listing = {}
    command = [sys.executable, "-m", "geolip_lab", "runs", "smoke"]
    threading.Thread(target=watch, daemon=True).start()
    for trials in (30, 300):
        with new_store() as store:
            lab.sweep("smoke", settings, trials=trials)
            show = partial(subprocess.run, command, check=True, capture_output=True)
            listing[trials] = min(timed(show) for _ in range(3))
            starts = sorted(epochs[0][0] for _, epochs in epochs_by_trial(store))
    over.set()
    first, last = starts[2 * slots + 50] - starts[2 * slots], starts[-1] - starts[-51]
    print(
        f"First 50 trials after start-up {first:.1f} s, last 50 {last:.1f} s: {last / first:.2f}x"
    )
    marks = {n: next(mb for at, mb in memory if at >= starts[n - 1]) for n in range(50, 301, 50)}
    print("Driver memory:", ", ".join(f"{mb:.0f} MB at trial {n}" for n, mb in marks.items()))
    few, many = listing.values()
    print(f"geolip runs: {few:.2f} s for 30 trials, {many:.2f} s for 300: {many / few:.2f}x")


if __name__ == "__main__":
    with connect(Config(), None) as cluster:
        for part in sys.argv[1:] or ["stock", "busy", "scale"]:
            {"stock": stock, "busy": busy, "scale": scale}[part](cluster.slots())
