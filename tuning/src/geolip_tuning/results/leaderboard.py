"""Who is ahead in a sweep. The driver and the reports both ask here, and so agree."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from geolip_experiments.config import TOLERANCE, Settings
from geolip_experiments.history import merit
from geolip_experiments.tracking.summary import state_of

SIGNIFICANCE = 0.05
PLAIN: Settings = {"model.architecture": "plain"}


@dataclass(frozen=True)
class TrialResult:
    """A trial, or a repeat of one on a fresh seed."""

    number: int
    settings: Settings
    state: str = "WAITING"
    default: bool = False
    """Whether the settings change nothing in the sweep's own config, except perhaps the seed."""
    repeat_of: int | None = None
    value: float | None = None
    """The score at the best epoch. A failed trial has none."""
    loss: float | None = None
    parameters: int | None = None
    seconds: float = 0
    epochs: int = 0
    reason: str = ""
    run_id: str = ""
    curve: Sequence[float] = ()
    """The best score yet, after each epoch."""
    added: bool = False
    """Whether `geolip add` asked for it."""

    def cost(self, objective: str | None) -> float:
        """Its parameters or else, since it may not have finished, its seconds in an epoch."""
        if objective == "parameters":
            return self.parameters or 1
        return self.seconds / max(1, self.epochs)

    @property
    def finished(self) -> bool:
        return self.state in ("COMPLETE", "PRUNED", "FAIL")

    @property
    def outcome(self) -> str:
        return state_of(self.state, self.reason)

    def objectives(self, second: str | None) -> list[float] | None:
        if self.value is None:
            return None
        return [self.value, getattr(self, second)] if second else [self.value]


@dataclass(frozen=True)
class Spread:
    """One config's scores over several seeds."""

    values: list[float]
    failures: int = 0

    @property
    def mean(self) -> float:
        return statistics.fmean(self.values)

    @property
    def std(self) -> float:
        return statistics.stdev(self.values)

    def differs_from(self, other: "Spread") -> bool:
        """Welch's t-test, two-sided."""
        from scipy.special import stdtr  # since scipy.stats takes most of a second to import

        if self.std == other.std == 0:
            return self.mean != other.mean
        a, b = (side.std**2 / len(side.values) for side in (self, other))
        freedom = (a + b) ** 2 / (a**2 / (len(self.values) - 1) + b**2 / (len(other.values) - 1))
        return bool(
            2 * stdtr(freedom, -abs(self.mean - other.mean) / math.sqrt(a + b)) < SIGNIFICANCE
        )

    def __str__(self) -> str:
        failed = f", and {self.failures} failed" if self.failures else ""
        return f"{self.mean:.4f} ± {self.std:.4f} over {len(self.values)} seeds{failed}"


@dataclass(frozen=True)
class SeedSummary:
    """A named config, as it did over fresh seeds."""

    name: str
    spread: Spread
    parameters: int | None
    seconds: float
    """Of training, the median over seeds."""


class Leaderboard:
    """A sweep's trials in order, with their repeats and the winner."""

    def __init__(
        self,
        results: Iterable[TrialResult],
        maximize: bool,
        second: str | None,
        smallest: bool = False,
        tolerance: float = TOLERANCE,
    ) -> None:
        self.maximize, self.second = maximize, second
        self.smallest, self.tolerance = smallest, tolerance
        results = sorted(results, key=self._order)
        self.trials = [result for result in results if result.repeat_of is None]
        """Best first, by each trial's own score."""
        self.repeats = [result for result in results if result.repeat_of is not None]
        self.complete = [trial for trial in self.trials if trial.state == "COMPLETE"]
        self.default = next((trial for trial in self.trials if trial.default), None)

    @cached_property
    def configs(self) -> list[TrialResult]:
        """The best complete trial of each config, where a config may have run on several seeds."""
        best: dict[object, TrialResult] = {}
        for trial in self.complete:
            best.setdefault(_config(trial), trial)
        return list(best.values())

    def by_seed(self, trial: TrialResult) -> dict[object, TrialResult]:
        """The complete trials of the same config."""
        siblings = self._groups[1][_config(trial)]
        return {each.settings.get("seed"): each for each in siblings if each.state == "COMPLETE"}

    def spread(self, trial: TrialResult) -> Spread | None:
        """Scores on fresh seeds alone where there are any, since a top trial's own is lucky."""
        runs = self._runs(trial)
        values = [run.value for run in runs if run.value is not None]
        return Spread(values, len(runs) - len(values)) if len(values) > 1 else None

    @cached_property
    def winner(self) -> TrialResult | None:
        """The leader or, with `smallest`, the smallest confirmed config within the tolerance."""
        if not (self.smallest and self.leader and (best := self.spread(self.leader))):
            return self.leader
        close = [
            trial
            for trial in self.configs
            if self._repeated(trial)
            and (spread := self.spread(trial))
            and spread.failures <= best.failures
            and abs(spread.mean - best.mean) <= self.tolerance * abs(best.mean)
        ]
        return min([self.leader, *close], key=lambda trial: trial.parameters or math.inf)

    @cached_property
    def leader(self) -> TrialResult | None:
        """The best config by its mean over seeds. Once any are confirmed, only those compete."""
        confirmed = [
            trial for trial in self.configs if self._repeated(trial) and self.spread(trial)
        ]
        if all(trial.default for trial in confirmed) and confirmed:
            # The default is confirmed as a yardstick, and does not win because others are deleted.
            confirmed += [trial for trial in self.configs if not trial.reason][:1]

        def rank(trial: TrialResult) -> tuple[int, float]:
            mean = (self.spread(trial) or Spread([trial.value or 0])).mean
            failures = sum(run.state == "FAIL" for run in self._runs(trial))
            return failures, -mean if self.maximize else mean

        return min(confirmed or self.configs, key=rank, default=None)

    @cached_property
    def front(self) -> list[TrialResult]:
        """Trials that no other matches on both objectives, from best score to least cost."""
        if self.second is None:
            return []
        sign, least, front = -1 if self.maximize else 1, math.inf, []
        points = [(trial.objectives(self.second) or [], trial) for trial in self.complete]
        for (_, cost), trial in sorted(points, key=lambda p: (sign * p[0][0], p[0][1])):
            if cost < least:
                least = cost
                front.append(trial)
        return front

    def rivals(self) -> dict[str, TrialResult]:
        """The winner, the default and the winner's plain control, where each has several seeds."""
        if (winner := self.winner) is None:
            return {}
        named = {"best": winner, "default": self.default}
        for repeat in self.repeats:
            if repeat.repeat_of == winner.number and _config(repeat) != _config(winner):
                named |= {"plain": repeat} if "seed" in repeat.settings else {}
        return {name: trial for name, trial in named.items() if trial and self.spread(trial)}

    def seeds(self, trial: TrialResult) -> list[TrialResult]:
        """The complete runs behind its `spread`."""
        return [run for run in self._runs(trial) if run.state == "COMPLETE"]

    def seed_summaries(self) -> list[SeedSummary]:
        """Of the rivals that have been repeated on fresh seeds."""
        summaries = []
        for name, trial in self.rivals().items():
            if self._repeated(trial) and (spread := self.spread(trial)):
                runs = self.seeds(trial)
                seconds = statistics.median(run.seconds for run in runs)
                summaries.append(SeedSummary(name, spread, runs[0].parameters, seconds))
        return summaries

    def worth_keeping(self, top: int) -> set[int]:
        """The trials that someone may yet want to promote."""
        seeded = [trial for trial in self.configs if self.spread(trial) or self._repeated(trial)]
        default = [trial for trial in self.configs if trial.default]
        small: list[TrialResult] = []  # each smaller than all that score better
        for trial in (each for each in self.configs if self.smallest and not each.reason):
            if not small or trial.cost("parameters") < small[-1].cost("parameters"):
                small.append(trial)
        groups = (self.complete[:top], self.configs[:top], self.front, seeded, default, small)
        return {trial.number for group in groups for trial in group}

    def verdict(self) -> str | None:
        """How the winner compares with the default, when both have run on several seeds."""
        if self.winner is None or (ours := self.spread(self.winner)) is None:
            return None
        smaller = self.winner != self.leader
        if self.default and _config(self.default) == _config(self.winner):
            others = f" No other config did {'clearly ' if smaller else ''}better."
            return f"The default config scores {ours}.{others if len(self.configs) > 1 else ''}"
        if self.default is None or (theirs := self.spread(self.default)) is None:
            return f"The best config scores {ours}."
        if ours.mean != theirs.mean and (ours.mean > theirs.mean) != self.maximize and not smaller:
            return f"The default scores better, {theirs}. The best config, at {ours}, fails less."
        near = f"The smallest config within {100 * self.tolerance:g}% of the best"
        name = near if smaller else "The best config"
        size = ""
        if self.winner.parameters and self.default.parameters:
            size = (
                f" It has {self.winner.parameters / self.default.parameters:.0%} of the default's"
            )
        side = "beyond" if ours.differs_from(theirs) else "within"
        test = f"The difference is {side} seed noise (Welch's t-test at {SIGNIFICANCE:.0%})."
        return (
            f"{name} scores {ours}, and the default {theirs}.{size and f'{size} parameters.'} "
            f"{'The search found no better score.' if ours.mean == theirs.mean else test}"
        )

    def _runs(self, trial: TrialResult) -> list[TrialResult]:
        repeats, siblings = self._groups
        return [run for run in repeats[_config(trial)] or siblings[_config(trial)] if run.finished]

    def _repeated(self, trial: TrialResult) -> bool:
        return bool(self._groups[0][_config(trial)])

    @cached_property
    def _groups(self) -> tuple[dict[object, list[TrialResult]], ...]:
        groups: tuple[dict[object, list[TrialResult]], ...] = (defaultdict(list), defaultdict(list))
        seeded = [
            each for each in self.repeats if "seed" in each.settings
        ]  # not a control's probes
        for group, results in zip(groups, (seeded, self.trials), strict=True):
            for result in results:
                group[_config(result)].append(result)
        return groups

    def _order(self, result: TrialResult) -> tuple[float, ...]:
        if result.value is None:
            return math.inf, math.inf, result.number
        return *merit(result.value, result.loss, self.maximize), result.number


def _config(result: TrialResult) -> frozenset[object]:
    return frozenset(item for item in result.settings.items() if item[0] != "seed")
