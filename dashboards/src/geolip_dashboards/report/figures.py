"""Plotly figures as plain dictionaries, and the look that they share."""

import math
from collections.abc import Mapping, Sequence
from html import escape
from typing import Any

Figure = dict[str, Any]
Trace = dict[str, Any]

BLUE, ORANGE, GREY = "#2563c9", "#e07b1a", "#a3abb8"
SCALE = [[0, "#fde9b8"], [0.5, "#4fb3b0"], [1, "#1c2f7c"]]  # darker is higher

_AXIS = {"gridcolor": "#eceef2", "zeroline": False, "automargin": True}
_TEMPLATE = {
    "layout": {
        "font": {"family": "system-ui, sans-serif", "size": 12, "color": "#1d2430"},
        "margin": {"l": 50, "r": 20, "t": 30, "b": 45},
        "legend": {"orientation": "h", "yanchor": "bottom", "y": 1.0},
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


def epoch_axis(last: int) -> dict[str, Any]:
    return axis("epoch", dtick=1) if last <= 12 else axis("epoch")


def grid(panels: Sequence[Figure], columns: int, row_height: int) -> Figure | None:
    """Figures side by side. A heat map's colour bar goes beside its own panel."""
    if not panels:
        return None
    rows = math.ceil(len(panels) / columns)
    whole: Figure = {"data": [], "layout": {"height": 10 + rows * row_height, "showlegend": False}}
    for index, panel in enumerate(panels):
        (row, column), name = divmod(index, columns), str(index + 1) if index else ""
        bar = any(trace.get("type") == "heatmap" for trace in panel["data"])
        across = [column / columns + 0.02, (column + (0.7 if bar else 0.82)) / columns]
        gap = 62 / row_height  # for an axis title; the last row's goes in the margin
        up = [max(0, 1 - (row + 1 - gap) / (rows - gap)), 1 - row / (rows - gap)]
        layout = panel["layout"]
        whole["layout"][f"xaxis{name}"] = layout["xaxis"] | {"domain": across, "anchor": f"y{name}"}
        whole["layout"][f"yaxis{name}"] = layout["yaxis"] | {"domain": up, "anchor": f"x{name}"}
        for trace in panel["data"]:
            if bar:
                place = {
                    "x": across[1],
                    "y": up[1],
                    "yanchor": "top",
                    "len": up[1] - up[0],
                    "ypad": 0,
                }
                trace = trace | {"colorbar": trace["colorbar"] | place}
            whole["data"].append(trace | {"xaxis": f"x{name}", "yaxis": f"y{name}"})
    return whole


def colour_bar(title: str) -> dict[str, Any]:
    return {"title": {"text": title, "side": "right"}, "thickness": 10, "outlinewidth": 0}
