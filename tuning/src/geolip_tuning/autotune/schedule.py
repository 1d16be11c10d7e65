"""Fitting a model's size, a trial's length and the thoroughness of the search to a budget."""

import bisect
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import torch

from geolip_tuning.autotune.timing import Pace
from geolip_tuning.scheduling.confirmation import CONTROL_RATES, HANDOVER

START_UP = 10  # seconds before workers train
SCORINGS = (27, 9, 3)  # in a trial: the most that take no more than SCORING_SHARE of it
SCORING_SHARE = 0.3
FEWEST_STEPS = 3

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


EFFORTS = (
    Effort(16, 2, True, 0.1, 1 / 2),
    Effort(10, 2, True, 0.1, 1 / 4),
    Effort(7, 1, False, 0.15, 1 / 4),
    Effort(4, 0, False, 0.4, 0),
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

    def takes(self, cost: Cost, effort: Effort, steps: int, scorings: int) -> float:
        """Seconds for the search, confirmation and control."""
        start, card = (HANDOVER + each.takes(steps, scorings) for each in (cost.start, cost.card))
        repeats = self.seeds * effort.confirm_top + effort.control * (
            self.seeds + len(CONTROL_RATES)
        )
        defaults = 1 + self.seeds if effort.confirm_top else 0
        work = (effort.trials + repeats) * start + defaults * card
        return START_UP + max(work / self.slots, max(start, card * bool(defaults)) / effort.longest)

    def length(self, cost: Cost, effort: Effort) -> tuple[int, int]:
        """The most steps that fit, up to three times the preset's, and how often to score them."""
        for scorings in SCORINGS:
            steps = _most(
                max(3 * self.usual, FEWEST_STEPS),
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


def _most(limit: int, fits: Callable[[int], bool]) -> int:
    """The largest number up to `limit` that fits, or 0."""
    return bisect.bisect(range(1, limit + 1), False, key=lambda number: not fits(number))
