"""Fitting a model's size, a trial's length and the thoroughness of the search to a budget."""

import bisect
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import torch

from geolip_experiments.config import Config
from geolip_experiments.training.schedule import Schedule as Steps
from geolip_tuning.autotune.timing import Pace
from geolip_tuning.scheduling.confirmation import CONTROL_RATES, HANDOVER

START_UP = 10  # seconds before workers train
SCORINGS = (27, 9, 3)  # in a trial: the most that take no more than SCORING_SHARE of it
SCORING_SHARE = 0.3
FEWEST_STEPS, FEWEST_USUAL, READOUT_STEPS = 3, 300, 1200
LARGER = 1.3  # what a finalist may cost, as a multiple of the first config

Size = tuple[int, int]


@dataclass(frozen=True)
class Effort:
    """How thorough a sweep is."""

    trials: int
    """Whole trials' worth of search. Pausing makes it several times as many."""
    confirm_top: int
    control: bool
    longest: float
    """The most of the time for one trial, so that a slow last one overruns it little."""
    least: float
    """The share of the preset's training below which trials are too short for this effort."""
    finalists: int
    """The configs that are then trained on all rows, for the ensemble."""


EFFORTS = (
    Effort(16, 2, True, 0.1, 1, 3),
    Effort(10, 0, False, 0.15, 1, 2),
    Effort(6, 0, False, 0.2, 1, 1),
    Effort(3, 0, False, 0.5, 0, 1),
)


@dataclass(frozen=True)
class Cost:
    """The pace of one size of model: with the starting geometry, and with the card's."""

    size: Size
    start: Pace
    card: Pace


@dataclass(frozen=True)
class Schedule:
    """What fits in some seconds, with this many trials at a time."""

    slots: int
    seconds: float
    usual: int
    """The steps of the preset's training."""
    seeds: int
    trainings: int = 0
    """For each finalist: one for each fold, and one on all rows."""

    def finishing(self, cost: Cost, effort: Effort, steps: int, scorings: int) -> float:
        """Seconds for the finalists, which train one after another."""
        return effort.finalists * self.trainings * LARGER * cost.start.takes(steps, scorings)

    def takes(self, cost: Cost, effort: Effort, steps: int, scorings: int) -> float:
        """Seconds for the search, confirmation, control and finalists."""
        start, card = (HANDOVER + each.takes(steps, scorings) for each in (cost.start, cost.card))
        repeats = self.seeds * effort.confirm_top + effort.control * (
            self.seeds + len(CONTROL_RATES)
        )
        defaults = 1 + self.seeds if effort.confirm_top else 0
        work = (effort.trials + repeats) * start + defaults * card
        search = max(work / self.slots, max(start, card * bool(defaults)) / effort.longest)
        return START_UP + search + self.finishing(cost, effort, steps, scorings)

    def length(self, cost: Cost, effort: Effort) -> tuple[int, int]:
        """The most steps that fit, and how often to score them. Only the most thorough effort goes
        past the preset's, to three times as many."""
        longest = max(self.usual * (3 if effort is EFFORTS[0] else 1), FEWEST_STEPS)
        for scorings in SCORINGS:
            steps = _most(
                longest + -longest % scorings,
                lambda steps, n=scorings: self.takes(cost, effort, steps, n) <= self.seconds,  # type: ignore[misc]
            )
            steps -= steps % scorings
            if steps and scorings * cost.start.scoring <= SCORING_SHARE * cost.start.takes(
                steps, scorings
            ):
                break
        return steps, scorings

    def affords(self, cost: Cost, effort: Effort) -> bool:
        return self.length(cost, effort)[0] >= max(FEWEST_STEPS, effort.least * self.usual)

    def effort(self, cost: Cost) -> Effort | None:
        return next((effort for effort in EFFORTS if self.affords(cost, effort)), None)

    def costs(self, sizes: Iterable[Size], measure: Callable[[Size], Cost]) -> list[Cost]:
        """Of the first size, and of each further one that a thorough search can afford."""
        costs: list[Cost] = []
        for size in sizes:
            if (
                costs
                and self.length(costs[-1], EFFORTS[0])[0] < 1.2 * EFFORTS[0].least * self.usual
            ):
                break
            try:
                cost = measure(size)
            except torch.OutOfMemoryError:
                if not costs:
                    raise
                break
            if costs and not self.affords(cost, EFFORTS[0]):
                break
            costs.append(cost)
        return costs


def usual_steps(config: Config, rows: int) -> int:
    """Those of the preset's epochs. A pass over few rows is too short to count by, and a read-out
    learns in few steps."""
    per_pass = Steps(config.train, rows).per_pass
    steps = per_pass * config.train.epochs
    most = max(READOUT_STEPS, 2 * per_pass) if config.model.reads_out else steps
    return max(FEWEST_USUAL, min(steps, most))


def _most(limit: int, fits: Callable[[int], bool]) -> int:
    """The largest number up to `limit` that fits, or 0."""
    return bisect.bisect(range(1, limit + 1), False, key=lambda number: not fits(number))
