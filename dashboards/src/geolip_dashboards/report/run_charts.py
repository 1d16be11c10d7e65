"""Charts of a run's tables. Each is None if the run lacks what it shows."""

from itertools import cycle

import polars as pl

from geolip_dashboards.report.figures import (
    COLOURS,
    SCALE,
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

MAX_CLASSES = 15  # in a matrix that can name them all
MAX_LEGEND = 12  # classes
_HIDDEN = {
    "showticklabels": False,
    "showgrid": False,
    "range": [-1.12, 1.12],
    "constrain": "domain",
}


def curves(table: pl.DataFrame, *metrics: str, title: str) -> Figure | None:
    groups = {metric: rows for metric in metrics if len(rows := table.filter(metric=metric))}
    return _lines(groups, axis(title)) if groups else None


def by_layer(
    geometry: pl.DataFrame, scales: dict[str, tuple[float, float] | None]
) -> Figure | None:
    """A panel for each statistic. Its scale is the one given, or else it starts at 0."""
    panels = {}
    for name, scale in scales.items():
        if layers := geometry.filter(statistic=name).partition_by("layer"):
            low, high = scale or (0, max(value for rows in layers for value in rows["value"]))
            ends = {"include": [low - (high - low) / 25, high + (high - low) / 25]}
            groups = {f"layer {rows['layer'][0]}": rows for rows in layers}
            panels[name] = _lines(groups, {"autorangeoptions": ends, "nticks": 6})
    return subplots(panels, legend=geometry["layer"].n_unique() > 1)


def anchor_use(table: pl.DataFrame) -> Figure:
    """On a scale that ends at four times an even share."""
    even = table["anchor"].n_unique()
    cells = {
        "x": table["anchor"],
        "y": table["layer"],
        "z": (table["share"] * even).replace(0, None).round(3),
    }
    trace: Trace = {key: column.to_list() for key, column in cells.items()}
    trace |= {"type": "heatmap", "zmin": 0, "zmax": 4, "colorscale": SCALE, "ygap": 1}
    trace["colorbar"] = colour_bar("× even share")
    across = numeric_axis("anchor", trace["x"]) | {"showgrid": False}
    height = 150 + 30 * table["layer"].n_unique()
    return figure([trace], across, axis("layer", dtick=1, showgrid=False), height=height)


def constellation(table: pl.DataFrame) -> Figure:
    """Anchors lie far beyond the examples, so they are drawn by their direction, on a ring."""
    table = table.with_columns(radius=(pl.col("x") ** 2 + pl.col("y") ** 2).sqrt() + 1e-12)
    is_anchor = pl.col("kind") == "anchor"
    reach = pl.col("radius").filter(~is_anchor).max() / 0.9
    table = table.with_columns(
        (pl.col("x", "y") / pl.when(is_anchor).then("radius").otherwise(reach)).round(4)
    )
    groups = table.filter(~is_anchor).sort("label").partition_by("label")
    traces = [
        {
            "x": rows["x"].to_list(),
            "y": rows["y"].to_list(),
            "name": short_label(rows["label"][0]),
            "hovertext": plain(rows["label"][0]),
            "hoverinfo": "text",
            "showlegend": len(groups) <= MAX_LEGEND,
            "mode": "markers",
            "marker": {"size": 6, "opacity": 0.75, "color": colour},
        }
        for rows, colour in zip(groups, cycle(COLOURS))
    ]
    anchors = table.filter(is_anchor)
    traces.append(
        {
            "x": anchors["x"].to_list(),
            "y": anchors["y"].to_list(),
            "hovertext": [f"anchor {number}" for number in anchors["label"]],
            "hoverinfo": "text",
            "name": "anchors",
            "mode": "markers",
            "marker": {"symbol": "star", "size": 11, "color": "#1d2430"},
        }
    )
    ring = {"type": "circle", "x0": -1, "y0": -1, "x1": 1, "y1": 1, "line": {"color": "#dfe3ea"}}
    across = axis("first principal axis", **_HIDDEN)
    up = axis("second principal axis", scaleanchor="x", **_HIDDEN)
    return figure(
        traces, across, up, height=460, showlegend=True, shapes=[ring | {"layer": "below"}]
    )


def predicted(table: pl.DataFrame, column: str) -> Figure:
    some = table.gather_every(-(-len(table) // 2000))
    points = {"x": some["true"].to_list(), "y": some["predicted"].to_list(), "opacity": 0.5}
    ends = [some["true"].min(), some["true"].max()]
    line = {"x": ends, "y": ends, "mode": "lines", "line": {"color": "grey", "dash": "dot"}}
    across, up = (axis(f"{each} {short_label(column)}") for each in ("true", "predicted"))
    return figure([points | {"mode": "markers"}, line], across, up, showlegend=False)


def confusion(table: pl.DataFrame) -> Figure | None:
    if len(classes := sorted({*table["true"], *table["predicted"]})) > MAX_CLASSES:
        return None
    counts = {(true, predicted): count for true, predicted, count in table.rows()}
    names = [plain(name) for name in classes]
    cells = {
        "type": "heatmap",
        "x": names,
        "y": names,
        "z": [[counts.get((true, predicted)) for predicted in classes] for true in classes],
        "zmin": 0,
        "zmax": max(counts.values()),
        "colorscale": SCALE,
        "colorbar": colour_bar("rows"),
        "hoverongaps": False,
        "texttemplate": "%{z}" if len(classes) <= MAX_LEGEND else "",
    }
    ticks = {"tickvals": names, "ticktext": [short_label(name, 14) for name in classes]}
    category = {"type": "category", "showgrid": False, "tickfont": {"size": 10}, **ticks}
    upright = 0 if max(map(len, classes)) <= 2 and len(classes) <= MAX_LEGEND else -90
    across = axis("predicted", tickangle=upright, **category)
    down = axis("true", autorange="reversed", **category)
    return figure([cells], across, down, height=460)


def _lines(groups: dict[str, pl.DataFrame], up: dict) -> Figure:
    traces = [
        {
            "x": rows["epoch"].to_list(),
            "y": rows["value"].to_list(),
            "name": plain(name),
            "mode": "lines+markers" if len(rows) < 40 else "lines",
            "marker": {"size": 5},
            "line": {"color": colour},
        }
        for (name, rows), colour in zip(groups.items(), cycle(COLOURS))
    ]
    epochs = [epoch for rows in groups.values() for epoch in rows["epoch"]]
    return figure(traces, numeric_axis("epoch", epochs), up, showlegend=True)
