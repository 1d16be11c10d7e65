"""Optuna's own charts of a search, from a study that is rebuilt out of MLflow's runs."""

import warnings
from typing import Any

import optuna
from optuna import visualization
from optuna.distributions import BaseDistribution, CategoricalDistribution
from optuna.trial import TrialState

from geolip_dashboards.report.figures import BLUE, ORANGE, Figure, axis, colour_bar
from geolip_experiments.config import Config
from geolip_tuning.results.sweep_results import SweepResults
from geolip_tuning.results.tables import short
from geolip_tuning.search.space import as_trial, distributions_of

MIN_FOR_IMPORTANCE = 4

optuna.logging.set_verbosity(optuna.logging.ERROR)


class SearchCharts:
    """The history, the importances and the parallel coordinates of a sweep."""

    def __init__(self, sweep: SweepResults, config: Config) -> None:
        """A pruned trial enters with its best score, so that poor settings are seen to be poor."""
        self.metric, self.maximize = sweep.metric, sweep.leaderboard.maximize
        self.study = optuna.create_study(direction="maximize" if self.maximize else "minimize")
        scored = {
            t.number: t for t in sweep.leaderboard.trials if t.finished and t.value is not None
        }
        known = {
            key: _widened(span, [t.settings[key] for t in scored.values() if key in t.settings])
            for key, span in distributions_of(config).items()
        }
        for number in range(max(scored, default=-1) + 1):  # the gaps keep the numbers true
            if trial := scored.get(number):
                self.study.add_trial(
                    as_trial(known, trial.settings, TrialState.COMPLETE, value=trial.value)
                )
            else:
                self.study.add_trial(optuna.create_trial(state=TrialState.FAIL))
        self.scores = [trial.value for trial in scored.values()]
        trials = [trial for trial in self.study.trials if trial.params]
        self.varied = [
            key
            for key in known
            if all(key in trial.params for trial in trials)
            and len({t.params[key] for t in trials}) > 1
        ]
        self._enough = len(trials) >= MIN_FOR_IMPORTANCE and len(set(self.scores)) > 1

    def history(self) -> Figure | None:
        if not self.scores:
            return None
        figure = visualization.plot_optimization_history(
            self.study, target_name=self.metric
        ).to_dict()
        trials, best = figure["data"][:2]
        trials |= {"name": "trial", "marker": {"color": BLUE}}
        best |= {"name": "best so far", "line": {"color": ORANGE, "shape": "hv"}}
        numbers = axis("trial", **({"dtick": 1} if len(self.study.trials) <= 12 else {}))
        return {"data": [trials, best], "layout": {"xaxis": numbers, "yaxis": axis(self.metric)}}

    def importance(self) -> Figure | None:
        if not self._enough or len(self.varied) < 2:
            return None
        with warnings.catch_warnings(action="ignore"):
            figure = visualization.plot_param_importances(self.study, params=self.varied).to_dict()
        bars = figure["data"][0] | {"marker": {"color": BLUE}}
        bars["y"] = [short(key) for key in bars["y"]]
        return {
            "data": [bars],
            "layout": {"xaxis": axis("share of importance"), "yaxis": axis("setting")},
        }

    def parallel(self) -> Figure | None:
        if len(self.varied) < 2:
            return None
        draw = visualization.plot_parallel_coordinate
        figure = draw(self.study, self.varied, target_name=self.metric).to_dict()
        figure["data"][-1]["marker"]["colorbar"] = colour_bar(self.metric)
        layout = figure["layout"]
        layout["xaxis"] |= axis("setting", ticktext=list(map(short, layout["xaxis"]["ticktext"])))
        layout["yaxis"] |= axis("value", visible=True, showticklabels=False, showgrid=False)
        return figure


def _widened(span: Any, values: list[Any]) -> BaseDistribution:
    """A range that also holds the default and the starting configs, which may lie outside it."""
    if isinstance(span, CategoricalDistribution):
        new = {repr(value): value for value in values if value not in span.choices}
        return CategoricalDistribution([*span.choices, *new.values()])
    numbers = [span.low, span.high, *(value for value in values if isinstance(value, int | float))]
    return type(span)(min(numbers), max(numbers), log=span.log and min(numbers) > 0)
