"""Charts of a search: its trials' scores against their order, settings and cost."""

import statistics
from collections import defaultdict
from collections.abc import Iterable
from itertools import accumulate
from typing import Any

import numpy as np
import polars as pl

from geolip_dashboards.report.figures import (
    BLUE,
    GREY,
    ORANGE,
    RED,
    SCALE,
    TEAL,
    Figure,
    Trace,
    axis,
    colour_bar,
    figure,
    numeric_axis,
    plain,
    short_label,
    subplots,
)
from geolip_experiments.config import Config
from geolip_tuning.results.leaderboard import Leaderboard, TrialResult
from geolip_tuning.results.sweep_results import SweepResults
from geolip_tuning.results.tables import label, short

# In the order of drawing, so that the winner is on top.
KINDS: dict[str, dict[str, Any]] = {
    "pruned": {"color": GREY, "symbol": "diamond", "size": 7},
    "unfinished": {"color": TEAL, "symbol": "square", "size": 7},
    "failed": {"color": RED, "symbol": "x", "size": 9},
    "complete": {"color": BLUE, "symbol": "circle", "size": 8},
    "winner": {"color": ORANGE, "symbol": "star", "size": 16},
}
MOST_BINS, BIN = 8, 4  # trials, at the least

Point = tuple[TrialResult, Any, Any]


def kind_of(trial: TrialResult, leaderboard: Leaderboard) -> str:
    kinds = {"PRUNED": "pruned", "FAIL": "failed", "COMPLETE": "complete"}
    return "winner" if trial is leaderboard.winner else kinds.get(trial.state, "unfinished")


def dots(points: Iterable[Point], leaderboard: Leaderboard) -> list[Trace]:
    """A trace for each kind of trial. Its `customdata` is their scores."""
    traces: dict[str, Trace] = defaultdict(lambda: defaultdict(list))
    for trial, x, y in points:
        score = "failed" if trial.value is None else f"{trial.value:.4f}"
        settings = plain(label(trial.settings)).replace(" ", "<br>")
        row = {"x": x, "y": y, "customdata": trial.value}
        row["hovertext"] = f"trial {trial.number}: {score}<br>{settings}"
        for key, value in row.items():
            traces[kind_of(trial, leaderboard)][key].append(value)
    style = {"mode": "markers", "hoverinfo": "text"}
    return [{**traces[k], **style, "name": k, "marker": m} for k, m in KINDS.items() if k in traces]


def importance(table: pl.DataFrame) -> Figure | None:
    if table.is_empty():
        return None
    rows = table.reverse()
    above, below = rows["high"] - rows["share"], rows["share"] - rows["low"]
    bars = {
        "type": "bar",
        "orientation": "h",
        "x": rows["share"].to_list(),
        "y": list(map(plain, rows["key"])),
        "error_x": {"array": above.to_list(), "arrayminus": below.to_list(), "color": "#1d2430"},
        "marker": {"color": [ORANGE if matters else GREY for matters in rows["matters"]]},
    }
    across = axis("share of the differences", range=[0, 1], tickformat=".0%", nticks=5, tickangle=0)
    up = axis(
        "setting", tickvals=bars["y"], ticktext=[short_label(short(k), 20) for k in rows["key"]]
    )
    return figure([bars], across, up, height=max(330, 90 + 24 * len(rows)))


class SearchCharts:
    """Each is None if the sweep lacks what it shows."""

    def __init__(self, sweep: SweepResults, config: Config) -> None:
        self.board, self.metric, self.space = sweep.leaderboard, sweep.metric, config.sweep.space
        self.order = [each.key for each in sweep.importances]
        scored = [trial for trial in self.board.trials if trial.value is not None]
        self.trials = scored and [*scored, *(t for t in self.board.trials if t.state == "FAIL")]
        self.worst = (scored[-1].value or 0) if scored else 0
        is_tie = scored and scored[0].value == self.worst  # which Plotly would pad by a whole unit
        self.span = [self.worst - 0.01, self.worst + 0.01] if is_tie else None
        self.scores = axis(self.metric, range=self.span)

    def history(self) -> Figure:
        trials = sorted(self.trials, key=lambda trial: trial.number)
        numbers, scores = [trial.number for trial in trials], list(map(self._score, trials))
        best = {"x": numbers, "y": list(accumulate(scores, max if self.board.maximize else min))}
        best |= {"name": "best so far", "mode": "lines", "line": {"color": ORANGE, "shape": "hv"}}  # type: ignore[dict-item]
        traces = [best, *dots(zip(trials, numbers, scores, strict=True), self.board)]
        return figure(traces, numeric_axis("trial", numbers), self.scores)

    def settings(self) -> Figure | None:
        """The most important first."""
        panels = {}
        for key in dict.fromkeys([*self.order, *self.space]):
            trials = [trial for trial in self.trials if key in trial.settings]
            places, across = self._axis(key, trials, "")
            if len(set(places)) > 1:
                scores = list(map(self._score, trials))
                points = dots(zip(trials, places, scores, strict=True), self.board)
                panels[key] = figure([_trend(places, scores), *points], across, self.scores)
        return subplots(panels, legend=True)

    def pair(self, first: str, second: str) -> Figure | None:
        trials = [t for t in reversed(self.trials) if first in t.settings and second in t.settings]
        if not trials:
            return None
        (x, across), (y, up) = (self._axis(key, trials, short(key)) for key in (first, second))
        traces = dots(zip(trials, x, y, strict=True), self.board)
        for trace in (each for each in traces if each["name"] != "failed"):
            look = {"color": trace["customdata"], "coloraxis": "coloraxis", "line": {"width": 1}}
            trace["marker"] = trace["marker"] | look | {"size": trace["marker"]["size"] + 5}
        colours = {"colorscale": SCALE, "reversescale": not self.board.maximize}
        colours["colorbar"] = colour_bar(self.metric)
        colours |= dict(zip(("cmin", "cmax"), self.span or (), strict=False))
        return figure(traces, across, up, coloraxis=colours, showlegend=False)

    def pareto(self) -> Figure | None:
        cost, trials = self.board.second or "parameters", self.board.complete
        if not trials:
            return None
        front = Leaderboard(trials, self.board.maximize, cost).front
        line: Trace = {"x": [getattr(t, cost) for t in front], "y": [t.value for t in front]}
        line |= {"name": "front", "mode": "lines", "line": {"color": ORANGE, "shape": "vh"}}
        line["showlegend"] = len(front) > 1
        points = [(trial, getattr(trial, cost), trial.value) for trial in trials]
        across = axis(cost, nticks=5, tickangle=0)
        return figure([line, *dots(points, self.board)], across, self.scores)

    def _score(self, trial: TrialResult) -> Any:
        return self.worst if trial.value is None else trial.value

    def _axis(self, key: str, trials: list[TrialResult], title: str) -> tuple[list[Any], dict]:
        """Each trial's place, and the axis. Values that are not all numbers are spaced evenly."""
        values: list[Any] = [trial.settings[key] for trial in trials]
        if all(type(value) in (int, float) for value in values):
            span = self.space.get(key)
            return values, numeric_axis(title, values, bool(span and (span.log or span.choices)))
        words = [label({"": value})[1:] for value in values]
        names = sorted(set(words))
        ticks = [short_label(name, max(8, 30 // len(names))) for name in names]
        spaced = {
            "tickvals": [*range(len(names))],
            "ticktext": ticks,
            "range": [-0.5, len(names) - 0.5],
        }
        return list(map(names.index, words)), axis(title, **spaced)


def _trend(places: list[Any], scores: list[float]) -> Trace:
    """The median score at each value or, if there are many, in bins of equally many trials."""
    by_place = defaultdict(list)
    for place, score in sorted(zip(places, scores, strict=True)):
        by_place[place].append(score)
    count = (
        len(by_place) if len(by_place) <= BIN else min(MOST_BINS, len(places) // BIN, len(by_place))
    )
    bins = [each.tolist() for each in np.array_split([*by_place], count)]
    return {
        "x": [statistics.median_low(each) for each in bins],
        "y": [statistics.median(s for place in each for s in by_place[place]) for each in bins],
        "name": "median",
        "mode": "lines",
        "line": {"color": "#1d2430", "width": 1.5},
        "hoverinfo": "skip",
    }
