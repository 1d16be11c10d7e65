"""Charts of a sweep's tables."""

import polars as pl

from geolip_dashboards.queries.tables import Tables
from geolip_dashboards.report.figures import (
    BLUE,
    GREY,
    ORANGE,
    SCALE,
    Figure,
    Trace,
    axis,
    colour_bar,
    epoch_axis,
    figure,
    grid,
    plain,
)
from geolip_experiments.config import Config
from geolip_tuning.results.leaderboard import Leaderboard, TrialResult
from geolip_tuning.results.sweep_results import SweepResults
from geolip_tuning.results.tables import label, short

_GEOMETRY = (
    "anchor_entropy",
    "stream_agreement",
    "effective_rank",
    "cv",
    "film_distance",
    "gate_opening",
)

_LOG = {"type": "log", "tickvals": [2**power for power in range(16)]}


class SweepCharts:
    """The charts that we draw ourselves. Each is None if the sweep lacks what it shows."""

    def __init__(self, sweep: SweepResults, config: Config, tables: Tables) -> None:
        self.leaderboard, self.metric = sweep.leaderboard, sweep.metric
        self.space, self.tables = config.sweep.space, tables
        self.scored = [t for t in sweep.leaderboard.trials if t.finished and t.value is not None]

    def pair(self, across: str, up: str) -> Figure | None:
        """Two settings against each other or, if only one was searched, against the score."""
        keys = [key for key in (across, up) if key in self.space]
        trials = [t for t in reversed(self.scored) if all(key in t.settings for key in keys)]
        if not keys or not trials:
            return None
        values: list[list] = [[trial.settings[key] for trial in trials] for key in keys]
        axes = [axis(short(key), **(_LOG if self.space[key].log else {})) for key in keys]
        scores = [trial.value for trial in trials]
        marker = {
            "size": 13,
            "color": scores,
            "colorscale": SCALE,
            "reversescale": not self.leaderboard.maximize,
            "colorbar": colour_bar(self.metric),
            "line": {"width": 1, "color": "#5b6575"},
            "symbol": ["circle" if trial.state == "COMPLETE" else "x" for trial in trials],
        }
        dots = self._dots(trials, values[0], [*values, scores][1], marker=marker)
        return figure([dots], axes[0], [*axes, axis(self.metric)][1])

    def pareto(self) -> Figure | None:
        cost = self.leaderboard.second or "parameters"
        trials = self.leaderboard.complete
        if not trials:
            return None
        front = Leaderboard(trials, self.leaderboard.maximize, cost).front
        everyone, best = (
            self._dots(group, [getattr(t, cost) for t in group], [t.value for t in group])
            for group in (trials, front)
        )
        everyone |= {"name": "complete trial", "marker": {"color": BLUE, "size": 8}}
        best |= {"name": "Pareto front", "mode": "lines+markers", "marker": {"size": 10}}
        best["line"] = {"color": ORANGE, "shape": "vh"}
        return figure([everyone, best], axis(cost), axis(self.metric))

    def curves(self) -> Figure | None:
        curves = self.tables["curves"].partition_by("number", as_dict=True)
        styles = {
            "pruned": GREY,
            "failed": "#b3261e",
            "running": "#4fb3b0",
            "complete": BLUE,
            "best": ORANGE,
        }
        traces: dict[str, Trace] = {}
        for trial in self.leaderboard.trials:
            if (curve := curves.get((trial.number,))) is None:
                continue
            kind = {"PRUNED": "pruned", "FAIL": "failed", "COMPLETE": "complete"}.get(
                trial.state, "running"
            )
            kind = "best" if trial == self.leaderboard.winner else kind
            # One trace for each kind, broken between trials, keeps hundreds of curves light.
            trace = traces.setdefault(kind, {"x": [], "y": [], "text": [], "marker": {"size": []}})
            trace["x"] += [*curve["epoch"], None]
            trace["y"] += [*curve["value"].round(5), None]
            trace["text"] += [trial.number] * (len(curve) + 1)
            trace["marker"]["size"] += [0] * (len(curve) - 1) + [8, 0]
        for kind, trace in traces.items():
            trace["marker"] |= {
                "symbol": "x" if kind in ("pruned", "failed") else "circle",
                "opacity": 1,
            }
            trace["line"] = {"color": styles[kind], "width": 2.5 if kind == "best" else 1}
            trace |= {"name": kind, "mode": "lines+markers", "hovertemplate": "trial %{text}: %{y}"}
        ordered = [traces[kind] for kind in styles if kind in traces]
        last = max((trial.epochs for trial in self.leaderboard.trials), default=0)
        return (
            figure(ordered, epoch_axis(last), axis(self.metric), showlegend=True)
            if ordered
            else None
        )

    def geometry(self) -> Figure | None:
        panels = []
        for name in _GEOMETRY:
            rows = self.tables["geometry"].filter(statistic=name)
            values = dict(zip(rows["number"], rows["value"], strict=True))
            if trials := [t for t in self.leaderboard.complete if t.number in values]:
                x, y = [values[t.number] for t in trials], [t.value for t in trials]
                dots = self._dots(trials, x, y, marker={"color": BLUE, "size": 8})
                panels.append(figure([dots], axis(name), axis(self.metric)))
        return grid(panels, 3, 230)

    def effects(self) -> Figure | None:
        if "effects" not in self.tables:
            return None
        rows = self.tables["effects"].filter(pl.col("effect").is_not_null()).reverse()
        dots = {
            "x": rows["effect"].to_list(),
            "y": [plain(change) for change in rows["change"]],
            "error_x": {"array": rows["effect_std"].to_list(), "color": GREY},
            "mode": "markers",
            "marker": {
                "size": 9,
                "color": [ORANGE if clear else BLUE for clear in rows["beyond_noise"]],
            },
        }
        across = axis(f"change in {self.metric}", zeroline=True, zerolinecolor="#5b6575")
        return figure([dots], across, axis("change", dtick=1), height=110 + 22 * len(rows))

    def _dots(self, trials: list[TrialResult], x: list, y: list, **style: object) -> Trace:
        text = [
            f"trial {t.number}: {t.value:.4f}<br>{plain(label(t.settings)).replace(' ', '<br>')}"
            for t in trials
        ]
        return {"x": x, "y": y, "mode": "markers", "hovertext": text, "hoverinfo": "text", **style}
