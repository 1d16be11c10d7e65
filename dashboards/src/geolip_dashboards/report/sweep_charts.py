"""Charts of how a sweep's trials trained."""

import textwrap

import polars as pl

from geolip_dashboards.queries.frames import Tables
from geolip_dashboards.report.figures import (
    BLUE,
    GREY,
    ORANGE,
    Figure,
    Trace,
    axis,
    bands,
    figure,
    numeric_axis,
    plain,
    subplots,
)
from geolip_dashboards.report.search_charts import KINDS, dots, kind_of
from geolip_experiments.config import Config
from geolip_tuning.results.sweep_results import SweepResults
from geolip_tuning.results.tables import RIVALS

_GEOMETRY = (
    "anchor_entropy",
    "stream_agreement",
    "effective_rank",
    "cv",
    "film_distance",
    "gate_opening",
)


def time_unit(config: Config) -> str:
    return "step" if config.train.steps or config.train.eval_every else "epoch"


class SweepCharts:
    """Each is None if the sweep lacks what it shows."""

    def __init__(self, sweep: SweepResults, config: Config, tables: Tables) -> None:
        self.leaderboard, self.metric = sweep.leaderboard, sweep.metric
        self.tables, self.unit = tables, time_unit(config)

    def seeds(self) -> Figure | None:
        return bands(self.tables["seeds"], self.unit, self.metric, RIVALS)

    def curves(self) -> Figure | None:
        curves = self.tables["curves"].partition_by("number", as_dict=True)
        traces: dict[str, Trace] = {}
        for trial in self.leaderboard.trials:
            if (curve := curves.get((trial.number,))) is None:
                continue
            kind = kind_of(trial, self.leaderboard)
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
            trace["line"] = {"color": KINDS[kind]["color"], "width": 2.5 if kind == "winner" else 1}
            trace |= {"name": kind, "mode": "lines+markers", "hovertemplate": "trial %{text}: %{y}"}
        ordered = [traces[kind] for kind in KINDS if kind in traces]
        across = numeric_axis(self.unit, self.tables["curves"]["epoch"].unique().to_list())
        return figure(ordered, across, axis(self.metric), showlegend=True) if ordered else None

    def geometry(self) -> Figure | None:
        panels = {}
        for name in _GEOMETRY:
            rows = self.tables["geometry"].filter(statistic=name)
            values = dict(zip(rows["number"], rows["value"], strict=True))
            if points := [
                (t, values[t.number], t.value)
                for t in self.leaderboard.complete
                if t.number in values
            ]:
                across = numeric_axis("", rows["value"].to_list())
                panels[name] = figure(dots(points, self.leaderboard), across, axis(self.metric))
        return subplots(panels)

    def effects(self) -> Figure | None:
        if "effects" not in self.tables:
            return None
        rows = self.tables["effects"].filter(pl.col("effect").is_not_null()).reverse()
        marks = {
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
        lines = [textwrap.wrap(change, 24) for change in rows["change"]]
        ticks = {
            "tickvals": marks["y"],
            "ticktext": ["<br>".join(map(plain, each)) for each in lines],
        }
        height = 110 + (8 + 16 * max(map(len, lines), default=1)) * len(rows)
        return figure([marks], across | {"nticks": 5}, axis("change", **ticks), height=height)
