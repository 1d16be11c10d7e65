"""Fitting a model's size and a trial's length to a budget."""

import math
from dataclasses import dataclass

import torch

from geolip_experiments.config import Config, override
from geolip_experiments.tasks import make_task
from geolip_tuning.autotune.search import START
from geolip_tuning.autotune.sizes import CARD, sized
from geolip_tuning.autotune.timing import EpochTimer
from geolip_tuning.search.queue import HANDOVER

TRIALS = 16  # whole trials' worth of search to aim for; pruning makes it more
FEWEST_TRIALS = 4
LONGEST = 0.1  # the most of the budget for one trial, so that a slow last one overruns it little
START_UP = 10  # seconds before workers train


@dataclass(frozen=True)
class Cost:
    """Seconds in an epoch of one size of model: with the starting geometry, and with the card's."""

    size: tuple[int, int]
    start: float
    card: float


@dataclass(frozen=True)
class Schedule:
    """What fits in some seconds, with this many trials at a time."""

    config: Config
    slots: int
    seconds: float

    def takes(self, cost: Cost, epochs: int, trials: int) -> float:
        """Seconds for the search, confirmation and control."""
        sweep = self.config.sweep
        start, card = (HANDOVER + epochs * each for each in (cost.start, cost.card))
        repeats = sweep.confirm_seeds * (sweep.confirm_top + sweep.control)
        work = (trials + repeats) * start + (1 + sweep.confirm_seeds) * card
        return START_UP + max(work / self.slots, max(start, card) / LONGEST)

    def epochs(self, cost: Cost) -> int:
        """The most that leave room for the search, up to three times the preset's. The search
        shrinks before trials fall below half of the preset's."""

        def most(limit: int, trials: int) -> int:
            fit = (n for n in range(limit, 0, -1) if self.takes(cost, n, trials) <= self.seconds)
            return next(fit, 1)

        usual = self.config.train.epochs
        return max(most(3 * usual, TRIALS), most(math.ceil(usual / 2), FEWEST_TRIALS))

    def choose(self, sizes: list[tuple[int, int]], timer: EpochTimer) -> tuple[Cost, Cost]:
        """The costs of the first size, and of the last that gets half of the preset's epochs."""
        enough = math.ceil(self.config.train.epochs / 2)
        costs = [self._time(sizes[0], timer)]
        for size in sizes[1:]:
            if self.takes(costs[-1], enough, TRIALS) > self.seconds / 1.5:
                break
            try:
                cost = self._time(size, timer)
            except torch.OutOfMemoryError:
                break
            if self.takes(cost, enough, TRIALS) > self.seconds:
                break
            costs.append(cost)
        return costs[0], costs[-1]

    def _time(self, size: tuple[int, int], timer: EpochTimer) -> Cost:
        model = sized(*size, make_task(self.config, timer.sample.info))
        configs = (override(self.config, model | geometry) for geometry in (START, CARD))
        return Cost(size, *map(timer.epoch_seconds, configs))
