"""Plotly figures as plain dictionaries, and the look that they share."""

import math
from collections.abc import Mapping, Sequence
from html import escape
from itertools import cycle
from typing import Any

import polars as pl
from plotly.colors import qualitative

Figure = dict[str, Any]
Trace = dict[str, Any]

BLUE, ORANGE, GREY, RED, TEAL = "#2563c9", "#e07b1a", "#a3abb8", "#b3261e", "#2a9d99"
COLOURS = [BLUE, ORANGE, TEAL, *qualitative.D3[3:], *qualitative.Alphabet]
SCALE = [[0, "#fde9b8"], [0.5, "#4fb3b0"], [1, "#1c2f7c"]]  # darker is higher

_AXIS = {"gridcolor": "#eceef2", "zeroline": False, "automargin": True, "ticklabelstandoff": 5}
_TEMPLATE = {
    "layout": {
        "font": {"family": "system-ui, sans-serif", "size": 12, "color": "#1d2430"},
        "margin": {"l": 50, "r": 12, "t": 30, "b": 45},
        "legend": {"orientation": "h", "yanchor": "bottom", "y": 1.02},
        "height": 330,
        "hovermode": "closest",
        "xaxis": _AXIS,
        "yaxis": _AXIS,
    }
}


def styled(figure: Figure) -> Figure:
    layout = {"height": 330, **figure["layout"], "template": _TEMPLATE, "title": None}
    return {"data": figure["data"], "layout": layout}


def plain(text: str) -> str:
    """Plotly reads tags such as `<a>` in any label."""
    return escape(text, quote=False)


def axis(title: str, **options: Any) -> dict[str, Any]:
    return {"title": {"text": title, "standoff": 6}, **options}


def figure(
    traces: Sequence[Trace], x: Mapping[str, Any], y: Mapping[str, Any], **layout: Any
) -> Figure:
    return {"data": list(traces), "layout": {"xaxis": x, "yaxis": y, **layout}}


def numeric_axis(title: str, values: Sequence[float], log: bool = False) -> dict[str, Any]:
    """With a few round ticks, which are whole if the values are."""
    low, high = min(values, default=0), max(values, default=0)
    is_whole = all(isinstance(value, int) for value in values)
    if log and 0 < 3 * low < high:
        powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
        ticks = (
            [2**n for n in range(40)]
            if is_whole
            else [m * 10.0**n for n in powers for m in (1, 2, 5)]
        )
        ticks = [tick for tick in ticks if low / 1.05 <= tick <= high * 1.05]
        ticks = ticks[:: math.ceil(len(ticks) / 5)]
        labels = [f"{tick:,}" if is_whole else f"{tick:g}" for tick in ticks]
        return axis(title, type="log", tickvals=ticks, ticktext=labels, tickangle=0)
    if is_whole and high - low <= 8:
        return axis(title, dtick=1, tickangle=0)
    return axis(title, nticks=6, tickangle=0)


def bands(table: pl.DataFrame, across: str, metric: str, names: Mapping[str, str]) -> Figure | None:
    """Each model's mean over seeds, within a band of one standard deviation."""
    traces: list[Trace] = []
    for rows, colour in zip(table.partition_by("model"), cycle(COLOURS)):
        x, mean, std, name = rows["epoch"].to_list(), rows["mean"], rows["std"], rows["model"][0]
        if rows["seeds"][0] > 1:
            edge = {"x": x + x[::-1], "y": [*(mean + std), *(mean - std).reverse()], "mode": "none"}
            fill = {"fill": "toself", "fillcolor": f"{colour}30", "hoverinfo": "skip"}
            traces.append(edge | fill | {"showlegend": False})
        line: Trace = {"x": x, "y": mean.to_list(), "name": short_label(names.get(name, name))}
        look = {"mode": "lines+markers", "marker": {"size": 4}, "line": {"color": colour}}
        traces.append(line | look)
    x_axis = numeric_axis(across, table["epoch"].to_list())
    return figure(traces, x_axis, axis(metric), showlegend=True) if traces else None


def short_label(text: str, most: int = 28) -> str:
    return plain(text if len(text) <= most else f"{text[: most // 2]}…{text[1 - most // 2 :]}")


def subplots(panels: Mapping[str, Figure], legend: bool = False) -> Figure | None:
    """Titled panels in Plotly's own grid. The page chooses its columns to suit its width."""
    data, titles = [], []
    layout: dict[str, Any] = {"grid": {"pattern": "independent"}, "showlegend": legend}
    listed: set[str] = set()
    for index, (title, panel) in enumerate(panels.items()):
        name = str(index + 1) if index else ""
        layout |= {f"{side}axis{name}": panel["layout"][f"{side}axis"] for side in "xy"}
        place = {"xref": f"x{name} domain", "yref": f"y{name} domain", "x": 0, "y": 1}
        anchor = {"xanchor": "left", "yanchor": "bottom", "showarrow": False}
        titles.append({"text": f"<b>{short_label(title, 34)}</b>", **place, **anchor})
        for trace in panel["data"]:
            group = {"legendgroup": trace["name"], "showlegend": trace["name"] not in listed}
            data.append(trace | group | {"xaxis": f"x{name}", "yaxis": f"y{name}"})
            listed.add(trace["name"])
    layout["legend"] = {"yref": "container", "y": 1, "yanchor": "top"}
    return {"data": data, "layout": layout | {"annotations": titles}} if panels else None


def colour_bar(title: str) -> dict[str, Any]:
    return {"title": {"text": title, "side": "right"}, "thickness": 10, "outlinewidth": 0}
