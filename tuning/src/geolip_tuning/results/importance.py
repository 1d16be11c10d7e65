"""Which settings decided a sweep's scores, and how sure that is.

Scores are replaced by their ranks, with failures last, so that a few wild trials cannot decide it.
Settings enter a regression one at a time, the most telling first, each as a parabola or as a mean
for each choice. A setting's share is the variance that it adds to what is explained. So a setting
gets no credit because the sampler happened to move it along with one that matters. Several causes
are noise to one another, so the settings that are left are also tested together.
"""

import math
from dataclasses import dataclass

import numpy as np

from geolip_tuning.results.leaderboard import Leaderboard, TrialResult

FEWEST = 10  # trials
FALSE_ALARMS = 0.025  # for each of the two tests, the chance of naming a setting when none matters
SHUFFLES, RESAMPLES = 1000, 100


@dataclass(frozen=True)
class Importance:
    """The share of the variance of the trials' ranks that one setting explains."""

    key: str
    share: float
    low: float
    high: float
    """With `low`, the middle 80% of the shares when the trials are resampled."""
    matters: bool
    """Whether it explains more than chance would, alone or as the best of several."""


def importances(leaderboard: Leaderboard) -> list[Importance]:
    """Most important first. There are none if the trials are too few to tell."""
    trials = [t for t in leaderboard.trials if t.value is not None or t.state == "FAIL"]
    if len(trials) < FEWEST:
        return []
    sign = 1 if leaderboard.maximize else -1
    scores = _ranks([-math.inf if v is None else sign * v for v in _at_common_epoch(trials)])
    keys = dict.fromkeys(key for trial in trials for key in trial.settings if key != "seed")
    terms = {key: _terms([trial.settings.get(key) for trial in trials]) for key in keys}
    terms = {key: columns for key, columns in terms.items() if columns.std(0).any()}
    random, found = np.random.default_rng(0), list[Importance]()
    model = np.ones((len(trials), 1))
    while terms and scores.any():
        known = _basis(model)
        rest = _without(known, scores)
        shuffled = _without(known, random.permuted(np.tile(rest, (SHUFFLES, 1)), axis=1).T)
        rests = np.c_[rest, shuffled]
        gains = {key: _gain(known, columns, rests) for key, columns in terms.items()}
        best = max(gains, key=lambda key: gains[key][0])
        tests, together = [np.max([*gains.values()], axis=0)], np.hstack([*terms.values()])
        if _basis(np.c_[model, together]).shape[1] < len(trials):  # or any scores would fit
            tests.append(_gain(known, together, rests))
        matters = any(np.mean(test[1:] >= test[0]) <= FALSE_ALARMS for test in tests)
        for key in [best] if matters else sorted(gains, key=lambda key: -gains[key][0]):
            shares = [
                _share(model[rows], terms[key][rows], scores[rows])
                for rows in random.integers(len(trials), size=(RESAMPLES, len(trials)))
            ]
            share, (low, high) = _share(model, terms[key], scores), np.quantile(shares, [0.1, 0.9])
            found.append(
                Importance(key, share, min(share, float(low)), max(share, float(high)), matters)
            )
        if not matters:
            break
        model = np.c_[model, terms.pop(best)]
    return found


def what_mattered(found: list[Importance], trials: int) -> str:
    if trials < FEWEST:
        return "There are too few trials to tell which settings mattered."
    if not (named := [f"{each.key} ({each.share:.0%})" for each in found if each.matters]):
        return "These trials do not show which settings mattered: none stands out from chance."
    return f"What mattered, by its share of the differences between trials: {', '.join(named)}."


def _at_common_epoch(trials: list[TrialResult]) -> list[float | None]:
    """Their scores after the epoch at which the first was pruned, since later ones are not alike.
    A trial that the sweep's time or its user cut short has a reason, and sets no such epoch."""
    cut = [t for t in trials if t.state in ("PRUNED", "PAUSED") and t.curve and not t.reason]
    epoch = min((len(trial.curve) for trial in cut), default=0)
    return [
        t.curve[:epoch][-1] if epoch and t.curve and t.value is not None else t.value
        for t in trials
    ]


def _ranks(values: list[float]) -> np.ndarray:
    """Centred, with ties sharing their mean."""
    from scipy.stats import rankdata

    ranks = rankdata(values)
    return (ranks - ranks.mean()) / len(values)


def _terms(values: list[object]) -> np.ndarray:
    """A trial in which a number was not searched forms a group of its own."""
    numbers = {n: v for n, v in enumerate(values) if type(v) in (int, float)}
    if len(set(numbers.values())) < 3:
        groups = np.unique(list(map(repr, values)), return_inverse=True)[1]
        return np.eye(groups.max() + 1)[groups]
    line, searched = np.zeros((2, len(values)))
    line[list(numbers)], searched[list(numbers)] = _ranks(list(numbers.values())), 1  # type: ignore[arg-type]
    return np.c_[line, line**2, searched]


def _basis(columns: np.ndarray) -> np.ndarray:
    vectors, lengths, _ = np.linalg.svd(columns, full_matrices=False)
    return vectors[:, lengths > 1e-8]


def _without(basis: np.ndarray, columns: np.ndarray) -> np.ndarray:
    return columns - basis @ (basis.T @ columns)


def _gain(known: np.ndarray, columns: np.ndarray, rests: np.ndarray) -> np.ndarray:
    """The share of each of `rests` that `columns` explain, less what as many random ones would."""
    basis = _basis(_without(known, columns))
    explained = ((basis.T @ rests) ** 2).sum(0) / ((rests**2).sum(0) + 1e-12)
    chance = basis.shape[1] / max(1, len(known) - known.shape[1])
    return (explained - chance) / max(1e-6, 1 - chance)


def _share(model: np.ndarray, columns: np.ndarray, scores: np.ndarray) -> float:
    rest = _without(known := _basis(model), scores)
    gain = _gain(known, columns, rest[:, None])[0]
    return float(max(0, gain) * rest.var() / (scores.var() + 1e-12))
