"""Charts of a run's tables. Each is None if the run lacks what it shows."""

import polars as pl
from plotly.colors import qualitative

from geolip_dashboards.report.figures import (
    BLUE,
    ORANGE,
    SCALE,
    Figure,
    axis,
    colour_bar,
    epoch_axis,
    figure,
    grid,
    plain,
)

MAX_CLASSES = 40
_COLOURS = qualitative.D3 + qualitative.Alphabet


def curves(table: pl.DataFrame, *metrics: str, title: str) -> Figure | None:
    traces = [
        {
            "x": rows["epoch"].to_list(),
            "y": rows["value"].to_list(),
            "name": metric,
            "mode": "lines+markers" if len(rows) < 40 else "lines",
            "line": {"color": colour},
        }
        for metric, colour in zip(metrics, (BLUE, ORANGE, *_COLOURS[2:]), strict=False)
        if len(rows := table.filter(metric=metric))
    ]
    return (
        figure(traces, epoch_axis(max(table["epoch"])), axis(title), showlegend=True)
        if traces
        else None
    )


def heat_maps(geometry: pl.DataFrame, statistics: list[str]) -> Figure | None:
    panels = [
        _heat_map(rows, "epoch", "layer", "value", name)
        for name in statistics
        if len(rows := geometry.filter(statistic=name))
    ]
    return grid(panels, 3, 200)


def anchor_use(table: pl.DataFrame) -> Figure:
    return _heat_map(table, "anchor", "layer", "share", "share of positions")


def constellation(table: pl.DataFrame) -> Figure:
    examples, anchors = table.filter(kind="example"), table.filter(kind="anchor")
    groups = examples.sort("label").partition_by("label")
    traces = [
        {
            "x": rows["x"].round(4).to_list(),
            "y": rows["y"].round(4).to_list(),
            "name": plain(rows["label"][0]),
            "mode": "markers",
            "marker": {"size": 6, "opacity": 0.75, "color": _COLOURS[index % len(_COLOURS)]},
        }
        for index, rows in enumerate(groups)
    ]
    traces.append(
        {
            "x": anchors["x"].to_list(),
            "y": anchors["y"].to_list(),
            "text": anchors["label"].to_list(),
            "name": "anchors",
            "mode": "markers+text",
            "textposition": "top center",
            "marker": {"symbol": "star", "size": 11, "color": "#1d2430"},
        }
    )
    axes = axis("first principal axis"), axis("second principal axis")
    legend = {"orientation": "v", "y": 1, "yanchor": "top"}
    return figure(traces, *axes, height=440, showlegend=len(groups) <= MAX_CLASSES, legend=legend)


def confusion(table: pl.DataFrame) -> Figure:
    """With many classes, those that are most often confused."""
    wrong = pl.col("count").filter(pl.col("true") != pl.col("predicted")).sum()
    worst = table.group_by("true").agg(wrong).sort("count", "true", descending=True)["true"]
    classes = sorted(list(dict.fromkeys([*worst, *table["predicted"]]))[:MAX_CLASSES])
    counts = {(true, predicted): count for true, predicted, count in table.rows()}
    names = [plain(name) for name in classes]
    cells = {
        "type": "heatmap",
        "x": names,
        "y": names,
        "z": [[counts.get((true, predicted)) for predicted in classes] for true in classes],
        "colorscale": SCALE,
        "colorbar": colour_bar("rows"),
        "hoverongaps": False,
        "texttemplate": "%{z}" if len(classes) <= 20 else "",
    }
    category = {"type": "category", "showgrid": False, "dtick": 1}
    across, down = axis("predicted", **category), axis("true", autorange="reversed", **category)
    return figure([cells], across, down, height=440)


def _heat_map(rows: pl.DataFrame, across: str, up: str, value: str, title: str) -> Figure:
    cells = {
        "type": "heatmap",
        "x": rows[across].to_list(),
        "y": rows[up].to_list(),
        "z": rows[value].to_list(),
        "colorscale": SCALE,
        "colorbar": colour_bar(title),
        "ygap": 1,
    }
    if rows[value].n_unique() == 1:
        cells |= {"zmin": min(0, rows[value][0]), "zmax": max(1, rows[value][0])}
    columns = axis(across, showgrid=False, **({"dtick": 1} if max(rows[across]) <= 12 else {}))
    return figure(
        [cells], columns, axis(up, dtick=1, showgrid=False), height=130 + 35 * rows[up].n_unique()
    )
