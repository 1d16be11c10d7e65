"""Which trials go on. ASHA pauses each at a rung, and promotes the best third to the next.

See Li et al., "A System for Massively Parallel Hyperparameter Tuning" (2020). Optuna's own version
can only stop a trial for good, and its pruners know one objective.
"""

import statistics
from collections.abc import Iterable, Iterator

from optuna.pruners import BasePruner, HyperbandPruner, MedianPruner, NopPruner

from geolip_experiments.training.schedule import Schedule
from geolip_tuning.results.leaderboard import TrialResult
from geolip_tuning.space import Space

REDUCTION = 3
STARTUP = 4  # complete trials, before the median rule prunes any


class Pruning:
    """The rule that `sweep.pruner` names, for trials of the config's own length."""

    def __init__(self, space: Space) -> None:
        sweep, self.second = space.config.sweep, space.config.sweep.second_objective
        self.epochs = Schedule(space.config.train, len(space.setup.data.train or ())).epochs
        self.sign = -1 if space.setup.task.maximize else 1
        self.name = sweep.pruner
        # Pruning would cut the low scores out of a spread over seeds.
        if "seed" in sweep.space:
            self.name = "none"
        rungs = {max(1, round(self.epochs / REDUCTION**depth)) for depth in (1, 2)}
        self.rungs = sorted(rungs - {self.epochs}) if self.name == "asha" else []
        """The epochs after which a trial pauses."""
        self._warmup = max(1, self.epochs // 4)

    def for_optuna(self) -> BasePruner:
        if self.second or self.name in ("none", "asha"):
            return NopPruner()
        if self.name == "hyperband":
            return HyperbandPruner(max(1, self.epochs // 9), self.epochs)
        return MedianPruner(STARTUP, self._warmup)

    def trails_cheaper(self, trial: TrialResult, trials: Iterable[TrialResult]) -> bool:
        """The median rule with two objectives: a trial competes with those that cost no more."""
        if not self.second or self.name in ("none", "asha") or trial.epochs < self._warmup:
            return False
        complete = [t for t in trials if t.state == "COMPLETE" and len(t.curve) >= trial.epochs]
        cheaper = [t for t in complete if self._cost(t) <= self._cost(trial)]
        if len(complete) < STARTUP or not cheaper:
            return False
        median = statistics.median(self._error(t, trial.epochs) for t in cheaper)
        return self._error(trial, trial.epochs) > median

    def promotable(self, trials: list[TrialResult], at_least: int = 0) -> Iterator[TrialResult]:
        """Paused trials in the best third of their rung, or its best `at_least`. Highest first."""
        for rung in reversed(self.rungs):
            ranked = self._ranked(trials, rung)
            for trial in ranked[: max(at_least, len(ranked) // REDUCTION)]:
                if trial.state == "PAUSED" and trial.epochs == rung:
                    yield trial

    def paused(self, trials: list[TrialResult]) -> list[TrialResult]:
        """From the nearest to promotion to the furthest."""
        paused = [trial for trial in trials if trial.state == "PAUSED"]
        places: dict[int, float] = {}
        for rung in sorted({trial.epochs for trial in paused}):
            ranked = self._ranked(trials, rung)
            places |= {trial.number: place / len(ranked) for place, trial in enumerate(ranked)}
        return sorted(paused, key=lambda trial: places[trial.number])

    def _ranked(self, trials: list[TrialResult], rung: int) -> list[TrialResult]:
        """Best first. With two objectives, by how many others are both better and no dearer."""
        reached = [trial for trial in trials if len(trial.curve) >= rung and not trial.reason]
        reached.sort(key=lambda trial: self._error(trial, rung))
        if not self.second:
            return reached
        costs = list(map(self._cost, reached))
        beaten = [sum(other <= cost for other in costs[:n]) for n, cost in enumerate(costs)]
        return [reached[n] for n in sorted(range(len(reached)), key=beaten.__getitem__)]

    def _error(self, trial: TrialResult, epoch: int) -> float:
        return self.sign * trial.curve[epoch - 1]

    def _cost(self, trial: TrialResult) -> float:
        return trial.cost(self.second)
