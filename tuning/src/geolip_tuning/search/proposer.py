"""Proposes settings that are valid together and have not been tried.

The sampler works on a scratch study in memory. Proposals that are refused stay there, so they
use no budget, and the real study receives each trial whole, in one write.
"""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice

import optuna
from optuna.samplers import BaseSampler, GPSampler, RandomSampler, TPESampler
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState

from geolip_experiments.config import Settings
from geolip_experiments.errors import UserError
from geolip_experiments.training.schedule import Schedule
from geolip_tuning.results.leaderboard import TrialResult
from geolip_tuning.search.prior import PriorSampler
from geolip_tuning.space import Space, as_trial

GUIDED_TRIES = 10
RANDOM_TRIES = 500


class Proposer:
    """Draws settings from the sampler, and tells it how they did."""

    def __init__(
        self, space: Space, known: Iterable[TrialResult], earlier: Sequence[TrialResult] = ()
    ) -> None:
        """`earlier` are another sweep's trials, which teach the sampler but may be run again."""
        self.space, known = space, list(known)
        config = space.config
        self.last_refusal: str | None = None
        """Why the last invalid proposal was refused."""
        self._seen = {space.identity(result.settings) for result in known}
        self._pending: dict[object, optuna.Trial] = {}
        self._taught: dict[object, FrozenTrial] = {}
        self._scores: list[list[float]] = []
        self._startup = min(10, max(4, (config.sweep.trials or 30) // 3))
        self._grid = space.grid() if config.sweep.sampler == "grid" else None

        # The same seed on every launch would propose the first trials again.
        seed = (config.seed + 7919 * len(known)) % 2**32
        self._study = optuna.create_study(
            sampler=self._sampler(config.sweep.sampler, seed), directions=directions(space)
        )
        self._random = RandomSampler(seed ^ 1)
        self._prior = (
            PriorSampler(space, seed, earlier)
            if config.sweep.sampler == "prior" and space.ranges
            else None
        )
        second = config.sweep.second_objective
        for result in earlier:
            if not second or (result.state == "COMPLETE" and getattr(result, second)):
                self._teach(result.settings, result.objectives(second))
        for result in known:
            self.learn(result)

    def claim(self, settings: Settings) -> bool:
        """Note that `settings` will be tried. False if they have been."""
        identity = self.space.identity(settings)
        new = identity not in self._seen
        self._seen.add(identity)
        if new and self._prior:
            self._prior.expect(settings)
        return new

    def propose(self) -> Settings | None:
        """The next settings to try, or None when no valid and new ones can be found."""
        guided = self._prior.proposals() if self._prior else islice(self._guided(), GUIDED_TRIES)
        drawn = chain(guided, islice(self._blind(), RANDOM_TRIES))
        for settings in self._grid or drawn:
            if self.claim(settings):
                if (reason := self.space.why_invalid(settings)) is None:
                    return settings
                self.last_refusal = reason
                self._teach(settings, None)
        return None

    def learn(self, result: TrialResult) -> None:
        if result.repeat_of is not None or not (result.finished or result.state == "PAUSED"):
            return
        if self._prior:
            self._prior.learn(result)
        else:
            if result.state != "COMPLETE" and result.epochs:  # its cost is that of a whole trial
                rows = len(self.space.setup.data.train or ())
                whole = Schedule(self.space.resolve(result.settings).train, rows).epochs
                result = replace(result, seconds=result.cost(None) * whole)
            values = result.objectives(self.space.config.sweep.second_objective)
            identity = self.space.identity(result.settings)
            if values and identity in self._taught:  # it has gone on since it was paused
                self._taught[identity].values = values
            elif self._teach(result.settings, values) and result.state == "PAUSED":
                self._taught[identity] = self._study.get_trials(deepcopy=False)[-1]

    def _teach(self, settings: Settings, values: list[float] | None) -> bool:
        """Settings that failed or were refused count as the worst yet, to steer the sampler off.
        Returns whether the scratch study gained a trial."""
        if placeholder := self._pending.pop(self.space.identity(settings), None):
            self._study.tell(placeholder, state=TrialState.FAIL)
        elif values is None:
            return False
        if values is not None:
            self._scores.append(values)
        elif len(self._scores) >= self._startup:
            columns = zip(directions(self.space), *self._scores, strict=True)
            values = [
                (min if goal == StudyDirection.MAXIMIZE else max)(seen) for goal, *seen in columns
            ]
        else:
            return False
        trial = as_trial(self.space.distributions, settings, TrialState.COMPLETE, values=values)
        if trial.params:
            self._study.add_trial(trial)
        return bool(trial.params)

    def _guided(self) -> Iterator[Settings]:
        while True:
            trial = self._study.ask()
            settings = self.space.point(lambda key: self._suggest(trial, key))  # noqa: B023
            if (identity := self.space.identity(settings)) in self._seen:
                self._study.tell(trial, state=TrialState.FAIL)
            else:
                self._pending[identity] = trial  # while it runs, the sampler looks elsewhere
            yield settings

    def _blind(self) -> Iterator[Settings]:
        blank, known = optuna.trial.create_trial(value=0), self.space.distributions
        while True:
            yield self.space.point(
                lambda key: self._random.sample_independent(self._study, blank, key, known[key])
            )

    def _suggest(self, trial: optuna.Trial, key: str) -> bool | int | float | str | None:
        match self.space.distributions[key]:
            case optuna.distributions.IntDistribution() as span:
                return trial.suggest_int(key, span.low, span.high, step=span.step, log=span.log)
            case optuna.distributions.FloatDistribution() as real:
                return trial.suggest_float(key, real.low, real.high, step=real.step, log=real.log)
        return trial.suggest_categorical(key, self.space.ranges[key].choices or [])

    def _sampler(self, name: str, seed: int) -> BaseSampler:
        if name == "tpe":
            return TPESampler(seed=seed, n_startup_trials=self._startup)
        if name == "gp":
            with warnings.catch_warnings(action="ignore"):  # Optuna calls it experimental
                return GPSampler(seed=seed, n_startup_trials=self._startup)
        if name in ("random", "grid", "prior"):  # the last two propose without it
            return RandomSampler(seed)
        raise UserError(f"sweep.sampler: there is no sampler named {name}.")


def directions(space: Space) -> list[StudyDirection]:
    first = StudyDirection.MAXIMIZE if space.setup.task.maximize else StudyDirection.MINIMIZE
    return [first, StudyDirection.MINIMIZE] if space.config.sweep.second_objective else [first]
