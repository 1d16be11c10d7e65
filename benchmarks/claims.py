"""The model card's claims, measured at initialisation and after training, on three seeds.

python -m benchmarks.claims [KEY=VALUE…]    # overrides of the trained model's config
"""

import statistics
import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from geolip_experiments.config import load_config
from geolip_experiments.home import Home
from geolip_experiments.tasks import load_data
from geolip_experiments.training.loop import Trainer
from geolip_model import build_transformer, geo_transformer_small, pentachoron_cv
from geolip_model.analysis.watching import watch

FASHION = ["data.source=fashion-mnist", "data.limit=2000", "stem.patch=7", "train.epochs=5"]


def cosine(a: Tensor, b: Tensor) -> float:
    return F.cosine_similarity(a, b, -1).mean().item()


def recovered(source: Tensor, target: Tensor) -> float:
    """The share of the target's variance that an affine map recovers, on held-out examples."""
    (x, x_held), (y, y_held) = (
        [half.flatten(0, 1).double().cpu() for half in rows.chunk(2)]
        for rows in (F.pad(source, (0, 1), value=1), target)
    )
    error = x_held @ torch.linalg.lstsq(x, y, driver="gelsd").solution - y_held
    return 1 - (error.square().sum() / (y_held - y.mean(0)).square().sum()).item()


@torch.no_grad()
def at_initialisation() -> Iterator[tuple[str, float]]:
    x = torch.randn(4, 65, 256)
    for settings in ({}, {"gate_bias": -4}, {"copy_streams": True}):
        model = geo_transformer_small(**settings).eval()
        out, states = model(x, return_geo_state=True)
        yield f"small {settings}: cosine of output to input", cosine(out, x)
        yield (
            f"small {settings}: stream agreement",
            cosine(states[0]["content"], states[0]["geometric"]),
        )
    control = build_transformer(replace(model.config, architecture="plain")).eval()
    yield "plain control: cosine of output to input", cosine(control(x), x)


def after_training(seed: int) -> Iterator[tuple[str, float]]:
    config = load_config(
        "quickstart", [*FASHION, "model.n_layers=4", f"seed={seed}", *sys.argv[1:]]
    )
    trainer = Trainer(config, load_data(config, Home().datasets))
    assert trainer.val_split
    for stage in ("untrained", "trained"):
        with torch.no_grad(), watch(trainer.network.eval()) as layers:
            trainer.network(trainer.val_split.sample(512))
        final, before = layers[-1].state["geo_residual"], torch.zeros(())
        for seen in layers:
            name, residual = f"{stage} layer {seen.depth}", seen.state["geo_residual"]
            yield (
                f"{name}: write recovered from the final residual",
                recovered(final, residual - before),
            )
            yield f"{name}: cosine of output to input", cosine(seen.input, seen.output)
            yield (
                f"{name}: stream agreement",
                cosine(seen.state["content"], seen.state["geometric"]),
            )
            yield f"{name}: CV", pentachoron_cv(seen.state["embedding"].flatten(0, 1)).item()
            before = residual
        list(trainer.epochs())
    yield "val/accuracy", trainer.history[-1].metrics["val/accuracy"]


def main() -> None:
    results = defaultdict(list)
    for seed in range(3):
        torch.manual_seed(seed)
        for name, value in (*at_initialisation(), *after_training(seed)):
            results[name].append(value)
    for name, values in results.items():
        print(f"{name}: {statistics.mean(values):.3f} ± {statistics.stdev(values):.3f}")


if __name__ == "__main__":
    main()
