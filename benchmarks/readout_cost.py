"""An epoch of the read-out against one of the transformer, and how its memory grows.

python -m benchmarks.readout_cost text-pretrained data.source=PATH [KEY=VALUE...]
"""

import resource
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import torch

from benchmarks.heads import TRANSFORMER
from benchmarks.timing import race
from geolip_experiments.config import Settings, load_config, override
from geolip_experiments.preparation import Setup
from geolip_experiments.training.loop import Trainer
from geolip_model import AnchorReadout

ROWS, ROUNDS = 64, 3
HEADS: dict[str, Settings] = {
    "geometric transformer": TRANSFORMER | {"model.architecture": "geometric", "train.lr": 2e-3},
    "read-out": {},
    "read-out of 256 anchors in one compartment": {"model.n_anchors": 256, "model.n_comp": 1},
}


def megabytes(tokens: int, anchors: int) -> float:
    """By how much a forward and backward pass raises a new process's peak memory."""
    model = AnchorReadout(d_model=32, n_anchors=anchors, manifold_dim=16, n_comp=1)
    model(torch.randn(1, 2, 32)).sum().backward()
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    model(torch.randn(ROWS, tokens, 32)).sum().backward()
    return (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1000


def main(preset: str, *overrides: str) -> None:
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        for tokens, anchors in ((512, 512), (512, 4096), (4096, 512), (4096, 4096)):
            used, whole = (
                pool.submit(megabytes, tokens, anchors).result(),
                4e-6 * ROWS * tokens * anchors,
            )
            print(f"{tokens} tokens, {anchors} anchors: {used:.0f} MB; all cosines: {whole:.0f} MB")
    setup = Setup.load(load_config(preset, overrides, {"train.epochs": ROUNDS + 1}))
    trainers = [Trainer(override(setup.config, each), setup.data) for each in HEADS.values()]
    times = race([trainer.advance for trainer in trainers], ROUNDS)
    for name, seconds in zip(HEADS, times, strict=True):
        print(f"{name}: {seconds:.2f} s an epoch, {seconds / times[0]:.2f} of the transformer's")


if __name__ == "__main__":
    main(*sys.argv[1:])
