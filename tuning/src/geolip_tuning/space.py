"""A search space: its Optuna distributions, its grid, and which of its points are valid."""

import itertools
import math
import random
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.trial import FrozenTrial, TrialState, create_trial

from geolip_experiments.config import (
    Config,
    Range,
    Role,
    Scalar,
    Settings,
    flatten,
    keys_of,
    names_a_class,
    override,
)
from geolip_experiments.errors import UserError
from geolip_experiments.preparation import Setup, SourceChanged
from geolip_experiments.tasks import make_task
from geolip_experiments.training.preflight import preflight

MAX_GRID = 100_000


class Space:
    """The configs that a sweep may try, and the data for each. It holds no test split."""

    def __init__(self, setup: Setup) -> None:
        check_validates(setup)
        self.setup, self.config = _without_test(setup), setup.config
        self.ranges = setup.config.sweep.space
        self.distributions = distributions_of(setup.config)
        self.base = dict.fromkeys(self.ranges) | flatten(setup.config)  # a part may be unset

    def point(self, choose: Callable[[str], Scalar]) -> Settings:
        """The value that `choose` gives to each key whose condition holds."""
        settings: Settings = {}
        for key, span in self.ranges.items():
            if span.applies(self.base | settings):
                value = choose(key)
                stepped = span.step and isinstance(value, float)
                settings[key] = float(f"{value:.12g}") if stepped else value  # not 0.30000000000004
        return settings

    def complete(self, start: Settings) -> Settings:
        """A starting config, with the config's own values for the searched keys that it omits."""
        return self.point((self.base | start).__getitem__) | start

    def identity(self, settings: Settings) -> frozenset[tuple[str, Any]]:
        """Equal for settings that give the same config, and empty for the default."""
        return frozenset(item for item in settings.items() if item[1] != self.base.get(item[0]))

    def grid(self) -> Iterator[Settings]:
        """Every point, shuffled so that a grid cut short by its budget is still spread out."""
        axes = [_values(distribution) for distribution in self.distributions.values()]
        if (size := math.prod(map(len, axes))) > MAX_GRID:
            raise UserError(f"sweep.space is a grid of {size:,} points; the limit is {MAX_GRID:,}.")
        points = [dict(zip(self.ranges, row, strict=True)) for row in itertools.product(*axes)]
        random.Random(self.config.seed).shuffle(points)
        return (self.point(point.__getitem__) for point in points)

    def parameters(self, settings: Settings) -> int:
        config = self.resolve(settings)
        return make_task(config, self.setup_for(config).data.info).count_parameters()

    def setup_for(self, config: Config) -> Setup:
        return _without_test(self.setup.variant(config))

    def load_choices(self) -> None:
        """Raise if a searched file or encoder cannot be read, so that it is not passed over."""
        for key in keys_of(type(self.config)).having(Role.PATH):
            for choice in (self.ranges[key].choices or ()) if key in self.ranges else ():
                settings = self.point((self.base | {key: choice}).__getitem__)
                settings |= {
                    k: span.choices[0]
                    for k, span in self.ranges.items()
                    if k in settings and span.when and span.choices
                }
                try:
                    self.setup_for(self.resolve(settings))
                except UserError as error:
                    raise UserError(
                        f"sweep.space.{key}: {choice} cannot be used. {error}"
                    ) from None

    def try_classes(self) -> None:
        """Raise if a user's part or loss would fail its trials."""
        sweep = self.config.sweep
        choices = ({k: c} for k, span in self.ranges.items() for c in span.choices or ())
        for settings in (*sweep.start, *sweep.ablate, *choices):
            if any(value and names_a_class(key) for key, value in settings.items()):
                for key in settings.keys() & self.ranges:
                    settings = {k: some[0] for k, some in self.ranges[key].when.items()} | settings
                data = self.setup_for(config := self.resolve(settings)).data
                preflight(make_task(config, data.info), data)

    def resolve(self, settings: Settings) -> Config:
        has_choice = getattr(self.setup.task, "usual_predictor", "network") != "network"
        return override(self.config, settings | ({"predictor": "network"} if has_choice else {}))

    def why_invalid(self, settings: Settings) -> str | None:
        """Why these settings cannot be trained, if they cannot."""
        cap = self.config.sweep.max_parameters
        try:
            config = self.resolve(settings)
            self.setup_for(config)
            if self.setup.pretrained:
                self.setup.pretrained.check_initialises(config)
            if cap and (size := self.parameters(settings)) > cap:
                return f"{size:,} parameters are over sweep.max_parameters ({cap:,})"
        except SourceChanged:
            raise
        except UserError as error:
            return str(error)
        return None


def check_validates(setup: Setup) -> None:
    if not setup.config.is_network:
        raise UserError("A sweep tunes networks. Set predictor=network, or use `geolip autotune`.")
    if setup.data.val is None and not setup.data.folds:
        raise UserError("A sweep ranks trials on validation data: set data.val_fraction above 0.")


def distributions_of(config: Config) -> dict[str, BaseDistribution]:
    keys, space = keys_of(type(config)), config.sweep.space
    # In a stored config, a task's own key has no type. Taking it as a float fits either kind.
    return {k: _distribution(space[k], keys.accepts(k, float) or keys.undecided(k)) for k in space}


def as_trial(
    known: dict[str, BaseDistribution], settings: Settings, state: TrialState, **fields: Any
) -> FrozenTrial:
    """An Optuna trial. It has no params if it lies outside the space, as a start may."""
    params = {key: value for key, value in settings.items() if key in known}
    distributions = {key: known[key] for key in params}
    try:
        return create_trial(state=state, params=params, distributions=distributions, **fields)
    except (ValueError, TypeError):
        return create_trial(state=state, **fields)


def _without_test(setup: Setup) -> Setup:
    return replace(setup, data=replace(setup.data, test=None))


def _distribution(span: Range, real: bool) -> BaseDistribution:
    if span.choices is not None:
        return CategoricalDistribution(span.choices)
    assert span.low is not None and span.high is not None
    if real:
        return FloatDistribution(span.low, span.high, span.log, span.step)
    return IntDistribution(int(span.low), int(span.high), span.log, int(span.step or 1))


def _values(distribution: Any) -> Any:
    if isinstance(distribution, CategoricalDistribution):
        return distribution.choices
    low, high, step = distribution.low, distribution.high, distribution.step
    return [low + index * step for index in range(min(MAX_GRID, round((high - low) / step)) + 1)]
