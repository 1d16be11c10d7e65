"""The alignment of every pair of two models' layers, as heat maps."""

from typing import Any

from geolip_dashboards.report.html import chart, page, section, table

_MAPS = {
    "explained": "The share of B's variance that a rotation of A explains, on held-out examples.",
    "random": "The same for both networks with random weights. Only what exceeds it was learnt.",
}


def alignment_page(a: str, b: str, result: dict[str, Any]) -> str:
    charts, layers = [], result["layers"]
    for key, hint in _MAPS.items():
        x, y, z = ([row[name] for row in layers] for name in ("layer_b", "layer_a", key))
        cells = {"type": "heatmap", "x": x, "y": y, "z": z, "zmin": 0, "zmax": 1}
        cells |= {"colorscale": "Blues", "reversescale": True, "texttemplate": "%{z:.2f}"}
        axes = {
            f"{axis}axis": {"title": {"text": f"layer of {side}"}, "dtick": 1}
            for axis, side in {"x": "B", "y": "A"}.items()
        }
        title = "Trained" if key == "explained" else "Random weights"
        charts.append(chart(title, hint, {"data": [cells], "layout": axes}))
    profiles = section(
        "Profiles", "Each figure beside that of random weights.", table(result["profiles"])
    )
    return page("Alignment", f"A is {a}, and B is {b}.", [*charts, profiles])
