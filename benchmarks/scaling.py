"""Whether what is tuned on a narrow model holds for a wide one, with muP and without.

python -m benchmarks.scaling coordinates SHAKESPEARE.txt [KEY=VALUE...] [--plot FILE.svg]
python -m benchmarks.scaling rates SHAKESPEARE.txt [KEY=VALUE...] [--plot FILE.svg]
python -m benchmarks.scaling settings

`coordinates` gives the size of each part's output, and of its change in the first steps. `rates`
gives the validation loss over a doubling grid. `settings` varies the three settings on `recall`.
None needs Ray or MLflow.
"""

import argparse
import math
import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import Any

import torch
from matplotlib.figure import Figure

from geolip_data import Dataset
from geolip_experiments.config import Config, load_config, override
from geolip_experiments.errors import TrainingError
from geolip_experiments.tasks import load_data
from geolip_experiments.training.loop import Trainer

BASE, WIDTHS = 64, (64, 128, 256, 512)
WAYS = {"With muP": BASE, "Without muP": None}
RATES = [1e-3 * 2**n for n in range(-2, 4)]
SHORT = ["data.max_length=32", "data.val_fraction=0.02", "train.batch_size=16", "train.steps=300"]
STEPS = 4
PARTS = ("projection", "context", "content", "geometric", "rotation", "compose", "gate")
SETTINGS = {"n_anchors": [8, 32], "manifold_dim": [2, 4], "n_comp": [1]}

Curves = Mapping[str, Mapping[Any, Mapping[float, float]]]  # by panel, by line, and by x


def at(config: Config, width: int, base: int | None, **settings: Any) -> Config:
    return override(config, {"model.d_model": width, "model.base_width": base} | settings)


def coordinates(config: Config, data: Dataset) -> dict[str, tuple[float, float]]:
    """For the last layer's parts and the head: the root mean square of the output after `STEPS`
    steps at the peak rate, and of its change since the start."""
    trainer = Trainer(override(config, {"train.execution": "eager"}), data)
    network, seen = trainer.network, dict[str, torch.Tensor]()
    layer = network.get_submodule(f"backbone.layer_{config.model.n_layers - 1}")
    parts = {name: getattr(layer, name, None) for name in PARTS}
    for name, part in (parts | {"layer": layer, "head": network.head}).items():

        def keep(part: Any, given: Any, output: Any, name: str = name) -> None:
            seen[name] = output[0] if isinstance(output, tuple) else output

        if isinstance(part, torch.nn.Module):
            part.register_forward_hook(keep)

    @torch.no_grad()
    def outputs() -> dict[str, torch.Tensor]:
        network(trainer.train_split.sample(16))
        return dict(seen)

    before, batches = outputs(), trainer.train_split.batches(config.train.batch_size)
    for _ in range(STEPS):
        trainer.step(next(batches), config.train.warmup)
    return {
        name: (
            after.square().mean().item() ** 0.5,
            (after - before[name]).square().mean().item() ** 0.5,
        )
        for name, after in outputs().items()
    }


def check_coordinates(config: Config, data: Dataset, seeds: int) -> Curves:
    curves: Any = defaultdict(lambda: defaultdict(dict))
    for (way, base), width in product(WAYS.items(), WIDTHS):
        runs = [coordinates(at(config, width, base, seed=seed), data) for seed in range(seeds)]
        for (place, kind), name in product(enumerate(("outputs", "changes")), runs[0]):
            curves[f"{way}: {kind}"][name][width] = statistics.fmean(r[name][place] for r in runs)
    for panel, lines in curves.items():
        ratios = (f"{name} {ys[WIDTHS[-1]] / ys[BASE]:.2f}" for name, ys in lines.items())
        print(f"{panel} at {WIDTHS[-1]} over those at {BASE}:", ", ".join(ratios))
    return curves


def score(config: Config, data: Dataset, metric: str) -> float:
    try:
        *_, last = Trainer(config, data).epochs()
    except TrainingError:
        return math.inf
    return last.metrics[metric]


def sweep_rates(config: Config, data: Dataset, seeds: int, widths: Sequence[int]) -> Curves:
    curves: Any = {way: {} for way in WAYS}
    for width, (way, base) in product(widths, WAYS.items()):
        losses = curves["With muP"].get(BASE) if width == BASE else None  # the two are one there
        losses = losses or {
            rate: statistics.fmean(
                score(at(config, width, base, seed=seed, **{"train.lr": rate}), data, "val/loss")
                for seed in range(seeds)
            )
            for rate in RATES
        }
        curves[way][width], best = losses, min(losses, key=losses.__getitem__)
        print(f"{way}, {width}: best {best:g};", *(f"{each:.3f}" for each in losses.values()))
    return curves


def sweep_settings(seeds: int) -> None:
    config = load_config("recall")
    data, base = load_data(config, Path()), config.model.d_model
    changes = [{f"model.{key}": value} for key, values in SETTINGS.items() for value in values]
    for width, change in product((base, 4 * base), [{}, *changes]):
        configs = (at(config, width, base, seed=seed, **change) for seed in range(seeds))
        found = [100 * score(each, data, "val/accuracy") for each in configs]
        mean, spread = statistics.fmean(found), statistics.stdev(found)
        print(f"width {width}, {change or 'the preset'}: {mean:.1f} ± {spread:.1f}")


def plot(curves: Curves, path: str, labels: Sequence[str], **axes_settings: Any) -> None:
    figure = Figure(figsize=(3.2 * len(curves) + 1, 3.2), layout="constrained")
    panels = figure.subplots(1, len(curves), sharey=True)
    for axes, (title, lines) in zip(panels, curves.items(), strict=True):
        for name, points in lines.items():
            axes.plot(list(points), list(points.values()), marker=".", label=str(name))
        axes.set(title=title, xscale="log", xlabel=labels[0], **axes_settings)
        axes.set_xticks(list(points), [f"{x:g}" for x in points], fontsize=7)
        axes.minorticks_off()
        axes.spines[["top", "right"]].set_visible(False)
    panels[0].set_ylabel(labels[1])
    figure.legend(handles=axes.lines, title=labels[2], loc="outside right center")
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["coordinates", "rates", "settings"])
    parser.add_argument("source", nargs="?")
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--widths", type=int, nargs="+", default=WIDTHS, help="for `rates`")
    parser.add_argument("--plot", help="where to save the chart")
    given = parser.parse_args()
    if given.what == "settings":
        return sweep_settings(given.seeds)
    config = load_config("shakespeare", [f"data.source={given.source}", *SHORT], given.overrides)
    data = load_data(config, Path())
    if given.what == "coordinates":
        curves = check_coordinates(config, data, given.seeds)
        labels, axes = ("Width", "Root mean square", "Part"), dict[str, Any](yscale="log")
    else:
        curves = sweep_rates(config, data, given.seeds, given.widths)
        least = min(min(line.values()) for lines in curves.values() for line in lines.values())
        labels, axes = ("Rate", "Validation loss", "Width"), {"ylim": (least - 0.03, least + 0.8)}
    if given.plot:
        plot(curves, given.plot, labels, **axes)


if __name__ == "__main__":
    main()
