"""The `prior` sampler: it begins near the config's own values, and widens as results come in.

As in PriorBand (Mallik et al., 2023), candidates are drawn around the config and around the
leaders. A Gaussian process then picks the one with the most promise for its cost, which FLAML (Wang
et al., 2021) weighs too. It models the trials' ranks, so that paused and failed ones count.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from optuna.distributions import CategoricalDistribution
from scipy.stats import norm, rankdata
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import Matern

from geolip_experiments.config import Settings
from geolip_tuning.positions import position, value_at
from geolip_tuning.results.leaderboard import TrialResult
from geolip_tuning.space import Space

UNGUIDED = 5  # results before the Gaussian process chooses
CANDIDATES = 100  # around the config, and twice as many around the leaders
LEADERS = 3
STEP = 0.2  # the spread of a move from a leader, as a share of the range
OPTIMISM = 3  # standard deviations
THRIFT = 0.5  # the promise that e times the time must bring
NOISE, EARLIER_NOISE = 0.1, 0.5  # variances, of this sweep's results and of an earlier sweep's
MODELLED = 400  # results: the better half of these are the best, and the rest the latest


class PriorSampler:
    """Orders candidates by all that is known of the space."""

    def __init__(self, space: Space, seed: int, earlier: Sequence[TrialResult]) -> None:
        self.space, self.spans = space, space.distributions
        self._random = np.random.default_rng(seed)
        self._sizes = [
            len(span.choices) if isinstance(span, CategoricalDistribution) else 0
            for span in self.spans.values()
        ]
        self._earlier = earlier
        self._results: dict[object, TrialResult] = {}
        self._unscored: dict[object, Settings] = {}

    def expect(self, settings: Settings) -> None:
        """These settings are running or were refused, so there is no more to learn near them."""
        self._unscored[self.space.identity(settings)] = settings

    def learn(self, result: TrialResult) -> None:
        self._unscored.pop(identity := self.space.identity(result.settings), None)
        self._results[identity] = result

    def proposals(self) -> Iterator[Settings]:
        own, earlier = self._best_first([*self._results.values()]), self._best_first(self._earlier)
        known = own + earlier
        width = min(0.6, 0.25 + 0.04 * len(known))
        guess = (self.space.config.sweep.start or [{}])[:1]
        places = self._near(self._places(guess * CANDIDATES), width, 1)
        if len(known) >= UNGUIDED:
            leaders = [result.settings for result in own[:LEADERS] + earlier[:LEADERS]]
            centres = self._random.choice(self._places(leaders), 2 * CANDIDATES)
            places = np.concatenate([places, self._near(centres, STEP, 0.6)])
            places = places[np.argsort(-self._promise(places, own, earlier))]
        for row in places:
            values = dict(zip(self.spans, map(value_at, self.spans.values(), row), strict=True))
            yield self.space.point(values.__getitem__)

    def _promise(
        self, places: np.ndarray, own: list[TrialResult], earlier: list[TrialResult]
    ) -> np.ndarray:
        points, wanted = self._features_of(own + earlier), self._features(places)
        scores = np.concatenate([self._normal_ranks(own), self._normal_ranks(earlier)])
        noise = [NOISE] * len(own) + [EARLIER_NOISE] * len(earlier)
        mean, deviation = _fitted(points, scores, noise).predict(wanted, return_std=True)
        if unscored := [*self._unscored.values()][-MODELLED:]:
            points = np.concatenate([points, self._features(self._places(unscored))])
            model = _fitted(points, np.zeros(len(points)), noise + [NOISE] * len(unscored))
            deviation = model.predict(wanted, return_std=True)[1]

        sweep, timed = self.space.config.sweep, [result for result in own if result.seconds]
        if not timed or not (sweep.second_objective or sweep.time):
            return mean + OPTIMISM * deviation
        # A weight drawn afresh for each proposal spreads them along a Pareto front.
        weight = self._random.exponential() if sweep.second_objective else THRIFT
        costs = np.log([result.cost(sweep.second_objective) for result in timed])
        cost = _fitted(self._features_of(timed), costs - costs.mean(), [NOISE] * len(timed))
        return mean + OPTIMISM * deviation - weight * cost.predict(wanted)

    def _near(self, centres: np.ndarray, spread: float, share: float) -> np.ndarray:
        """Each centre with a `share` of its settings moved. Choices have no order."""
        random, shape = self._random, centres.shape
        redrawn = np.where(random.random(shape) < 2 * spread, random.random(shape), centres)
        moved = np.where(self._sizes, redrawn, centres + spread * random.normal(size=shape))
        return np.where(random.random(shape) < share, moved, centres).clip(0, 1)

    def _places(self, configs: Sequence[Settings]) -> np.ndarray:
        base, spans = self.space.base, self.spans.items()
        return np.array([[position(s, each.get(k, base[k])) for k, s in spans] for each in configs])

    def _features_of(self, results: Sequence[TrialResult]) -> np.ndarray:
        return self._features(self._places([result.settings for result in results]))

    def _features(self, places: np.ndarray) -> np.ndarray:
        """Any two choices lie half a range apart."""
        columns = [
            np.eye(size)[(column * size).astype(int).clip(0, size - 1)] / 8**0.5 if size else column
            for size, column in zip(self._sizes, places.T, strict=True)
        ]
        return np.column_stack(columns)

    def _best_first(self, results: Sequence[TrialResult]) -> list[TrialResult]:
        best = sorted(results, key=self._merit, reverse=True)
        latest = sorted(best[MODELLED // 2 :], key=lambda result: -result.number)
        return best[: MODELLED // 2] + latest[: MODELLED // 2]

    def _normal_ranks(self, results: Sequence[TrialResult]) -> np.ndarray:
        return norm.ppf((rankdata(list(map(self._merit, results))) - 0.5) / max(1, len(results)))

    def _merit(self, result: TrialResult) -> float:
        if result.value is None:
            return -math.inf
        return result.value if self.space.setup.task.maximize else -result.value


def _fitted(points: np.ndarray, targets: np.ndarray, noise: list[float]) -> Any:
    kernel = Matern(1.0, "fixed", nu=2.5)
    return GaussianProcessRegressor(kernel, alpha=np.array(noise)).fit(points, targets)
