"""How fast a config trains, from a few steps on the hardware that trials will have."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import islice

import torch

from geolip_data import Dataset, Split
from geolip_experiments.config import Config, override
from geolip_experiments.training.loop import Trainer

WARM_UP, STEPS, SCORED = 4, 8, 4  # batches
ENOUGH = 1  # seconds of steps, after which no more are timed


@dataclass(frozen=True)
class Pace:
    """Seconds for a step of the optimiser, and for one scoring with its probes."""

    step: float
    scoring: float

    def takes(self, steps: int, scorings: int) -> float:
        return steps * self.step + scorings * self.scoring


def measure_pace(config: Config, data: Dataset) -> Pace:
    held_out = data.folds[0].val if data.folds else data.val
    assert held_out
    endless = {"train.steps": 10**6, "train.eval_every": 10**6, "train.init_from": None}
    config, size = override(config, endless | {"train.workers": 1}), config.train.batch_size
    trainer = Trainer(config, replace(data, val=Split(held_out.sample(2 * size)), folds=()))

    def timed(call: Callable[[], object]) -> float:
        start = time.perf_counter()
        call()
        if trainer.device.type == "cuda":
            torch.cuda.synchronize()
        return time.perf_counter() - start

    def steps(count: int) -> list[float]:
        times: list[float] = []
        while len(times) < count and (sum(times) < ENOUGH or trainer.device.type == "cuda"):
            times.append(timed(lambda: trainer.advance(0)))
        return times

    @torch.no_grad()
    def score() -> None:
        batches = islice(held_out.batches(size), SCORED)
        moved = ({name: t.to(trainer.device) for name, t in batch.items()} for batch in batches)
        trainer.task.score(trainer.network.eval(), moved)

    steps(WARM_UP)
    times, probes = steps(STEPS), min(timed(trainer.prober.measure) for _ in range(2))
    scoring = min(timed(score) for _ in range(2)) * max(1, math.ceil(len(held_out) / size) / SCORED)
    models = 1 + len(data.folds)
    return Pace(sum(times) / len(times) * models, scoring * max(1, models - 1) + probes * models)
