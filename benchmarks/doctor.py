"""Where healthy and faulty runs fall against the doctor's thresholds, and what the balancer does.

python -m benchmarks.doctor rules       # five healthy seeds, and each planted fault
python -m benchmarks.doctor balancer    # an overfitting run, with it and without, on three seeds
python -m benchmarks.doctor memory      # crowded memories on `recall`, before and after the advice
python -m benchmarks.doctor overhead    # the cost of probes and tracking
"""

import itertools
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import torch

import geolip_lab as lab
from benchmarks.sweeps import new_store
from geolip_experiments.analysis import doctor
from geolip_experiments.config import load_config
from geolip_experiments.home import Home
from geolip_experiments.tasks import load_data
from geolip_experiments.training.loop import Trainer


def merge_anchors(layer: Any) -> None:
    anchors = layer.observer.anchors.requires_grad_(False)
    anchors[1::2] = anchors[::2]


def strand_anchors(layer: Any) -> None:
    """Embeddings keep to one side of the sphere, and all but two anchors to the other."""
    layer.projection.norm.bias.requires_grad_(False)[0] = 4
    layer.observer.anchors.requires_grad_(False)[:, 0] = -1
    layer.observer.anchors[:2, 0] = 1


def collapse_embeddings(layer: Any) -> None:
    layer.projection.norm.bias.requires_grad_(False).fill_(10)


def freeze_film(layer: Any) -> None:
    layer.geometric.attention.film.requires_grad_(False)
    layer.geometric.ffn.film.requires_grad_(False)


SHORT = ["train.epochs=3"]

# The rule that should find it: overrides of `quickstart`, and what to do to the last layer.
FAULTS: dict[str, tuple[list[str], Callable[[Any], None] | None]] = {
    "overfitting": (["data.limit=30", "train.epochs=40"], None),
    "underfitting": ([*SHORT, "train.lr=1e-5"], None),
    "divergence": ([*SHORT, "train.lr=1"], None),
    "collapsed_anchors": (SHORT, merge_anchors),
    "dead_anchors": (SHORT, strand_anchors),
    "collapsed_embeddings": (SHORT, collapse_embeddings),
    "unused_geometry": (SHORT, freeze_film),
    "shut_gate": ([*SHORT, "model.gate_bias=-12", "train.epochs=4"], None),
    "saturated_gate": ([*SHORT, "model.gate_bias=12"], None),
}


def bunch_anchors(layer: Any) -> None:
    """Each compartment's anchors become one."""
    anchors, n_comp = layer.observer.anchors.requires_grad_(False), layer.config.n_comp
    anchors.copy_(anchors[:n_comp].repeat(len(anchors) // n_comp, 1))


RECALL = ["options.pairs=16", "options.rows=800", "train.epochs=4", "model.n_anchors=64"]
MEMORIES: dict[str, tuple[list[str], Callable[[Any], None] | None]] = {
    "healthy": ([], None),
    "few anchors": (["model.n_anchors=8"], None),
    "few dimensions": (["model.manifold_dim=2"], None),
    "one compartment": (["model.n_comp=1"], None),
    "bunched anchors": ([], bunch_anchors),
}


def train(
    overrides: list[str], plant: Callable[[Any], None] | None = None, preset: str = "quickstart"
) -> Trainer:
    config = load_config(preset, overrides)
    trainer = Trainer(config, load_data(config, Home().datasets))
    if plant:
        with torch.no_grad():
            plant(trainer.network.get_submodule(f"backbone.layer_{config.model.n_layers - 1}"))
    list(trainer.epochs())
    return trainer


def rules() -> None:
    healthy = {f"healthy, seed {seed}": ([f"seed={seed}"], None) for seed in range(5)}
    for name, (overrides, plant) in (healthy | FAULTS).items():
        trainer = train(overrides, plant)
        history, last = trainer.history, trainer.history[-1].metrics
        losses = {
            "peak": max(report.metrics["train/loss"] for report in history),
            "last": last["train/loss"],
            "gap": last["val/loss"] - last["train/loss"],
            "rise": last["val/loss"] - min(report.metrics["val/loss"] for report in history),
        }
        shown = [f"{key} {loss / last['train/initial_loss']:.3f}" for key, loss in losses.items()]
        for statistic in (
            "active_anchors",
            "collapsed_anchors",
            "embedding_similarity",
            "film_distance",
            "gate_opening",
        ):
            values = history[-1].by_layer(statistic).values()
            shown.append(f"{statistic} {'/'.join(f'{value:.3g}' for value in values)}")
        found = [each.rule for each in doctor.diagnose(trainer.config, history, "COMPLETE")]
        print(f"{name}: {found}\n    {', '.join(shown)}")


def balancer() -> None:
    base = ["data.source=fashion-mnist", "data.limit=500", "stem.patch=7", "train.epochs=24"]
    for on in ("false", "true"):
        runs = [train([*base, f"seed={seed}", f"train.balancer={on}"]).history for seed in range(3)]
        print(f"balancer={on}: overfits from epochs {[doctor.overfitting_onset(r) for r in runs]}")
        for key in ("best/accuracy", "val/accuracy", "val/loss", "train/loss"):
            values = [history[-1].metrics[key] for history in runs]
            print(f"    {key} {statistics.mean(values):.3f} ± {statistics.stdev(values):.3f}")


def memory() -> None:
    for (name, (overrides, plant)), seed in itertools.product(MEMORIES.items(), range(3)):
        settings = [*RECALL, *overrides, f"seed={seed}"]
        trainer = train(settings, plant, "recall")
        last = trainer.history[-1].metrics
        keys = "val/accuracy", "geometry/collisions.0", "geometry/slot_use.0"
        print(f"{name}, seed {seed}:", *(f"{key} {last[key]:.3f};" for key in keys), flush=True)
        for finding in doctor.diagnose(trainer.config, trainer.history, "COMPLETE")[:1]:
            after = train([*settings, *finding.advice.split()], plant, "recall").history[-1]
            print(f"    {finding.rule}: {finding.advice} gives {after.metrics['val/accuracy']:.3f}")


def overhead() -> None:
    """All that a tracked run does beyond training and validating, timed within the same run."""
    spent = dict.fromkeys(("_train_step", "_validate"), 0.0)

    def clocked(name: str, method: Any) -> Any:
        def call(*arguments: Any) -> Any:
            start = time.perf_counter()
            result = method(*arguments)
            spent[name] += time.perf_counter() - start
            marks.append(start)
            return result

        return call

    marks: list[float] = []
    for name in spent:
        setattr(Trainer, name, clocked(name, getattr(Trainer, name)))
    with new_store():
        settings = ["stem.patch=1", "model.d_model=96", "model.n_layers=4", "train.epochs=4"]
        lab.train("quickstart", [*settings, "data.val_fraction=0.05", "data.test_fraction=0"])
        whole, work = time.perf_counter() - marks[0], sum(spent.values())
    print(f"Epochs of {work / 4:.1f} s. Probes, checkpoints and MLflow add {whole / work - 1:.1%}")


if __name__ == "__main__":
    parts = {"rules": rules, "balancer": balancer, "memory": memory, "overhead": overhead}
    for part in sys.argv[1:] or parts:
        parts[part]()
