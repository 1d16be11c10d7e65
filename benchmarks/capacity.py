"""Accuracy on `recall` against each of the three settings, the others at the preset's values.

python -m benchmarks.capacity [--pairs 8 32] [--seeds 3] [--jobs 2] [--plot FILE.png]
"""

import argparse
import statistics
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import torch
from matplotlib.figure import Figure

from geolip_experiments.config import load_config
from geolip_experiments.home import Home
from geolip_experiments.tasks import load_data
from geolip_experiments.training.loop import Trainer

POINTS = {"n_anchors": [8, 32, 128], "manifold_dim": [2, 4, 16], "n_comp": [1, 2, 4]}
SOFTMAX = ["model.attention=softmax", "model.rope=false"]  # rotary positions only hinder it
TITLES = {"n_anchors": "Anchors", "manifold_dim": "Dimensions", "n_comp": "Compartments"}

Scores = dict[tuple[int, str, int], list[float]]  # by pairs, setting and value: one for each seed


def accuracy(settings: list[str]) -> float:
    torch.set_num_threads(1)
    config = load_config("recall", settings)
    *_, last = Trainer(config, load_data(config, Home().datasets)).epochs()
    return 100 * last.metrics["val/accuracy"]


def measure(pair_counts: list[int], seeds: int, jobs: int) -> Scores:
    preset, scores = load_config("recall").model, {}
    with ProcessPoolExecutor(jobs, get_context("spawn")) as pool:

        def run(*settings: str) -> list[float]:
            return list(pool.map(accuracy, ([*settings, f"seed={n}"] for n in range(seeds))))

        def show(label: str, found: list[float]) -> None:
            mean, spread = statistics.fmean(found), statistics.stdev(found)
            print(f"{pairs} pairs, {label}: {mean:.2f} ± {spread:.2f}", flush=True)

        for pairs in pair_counts:
            middle = run(size := f"options.pairs={pairs}")
            show("softmax", run(size, *SOFTMAX))
            for key, values in POINTS.items():
                for value in values:
                    is_middle = value == getattr(preset, key)
                    found = middle if is_middle else run(size, f"model.{key}={value}")
                    show(f"{key}={value}", found)
                    scores[pairs, key, value] = found
    return scores


def plot(scores: Scores, path: str) -> None:
    figure = Figure(figsize=(9, 3), layout="constrained")
    for axes, (key, values) in zip(figure.subplots(1, 3, sharey=True), POINTS.items(), strict=True):
        for pairs in sorted({pairs for pairs, _, _ in scores}):
            runs = [scores[pairs, key, value] for value in values]
            means, spreads = ([f(r) for r in runs] for f in (statistics.fmean, statistics.stdev))
            axes.errorbar(values, means, spreads, marker="o", capsize=3, label=f"{pairs} pairs")
        axes.set(xscale="log", xlabel=TITLES[key], ylim=(0, 103))
        axes.set_xticks(values, map(str, values))
        axes.minorticks_off()
        axes.spines[["top", "right"]].set_visible(False)
    figure.axes[0].set_ylabel("Values recalled, %")
    axes.legend(frameon=False, loc="lower right")
    figure.savefig(path, dpi=120)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, nargs="+", default=[8, 32])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--plot", help="where to save the chart")
    given = parser.parse_args()
    measured = measure(given.pairs, given.seeds, given.jobs)
    if given.plot:
        plot(measured, given.plot)
