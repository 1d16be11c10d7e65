"""A protein's predicted substitutions, as a heat map."""

import re
from collections import defaultdict
from typing import Any

from geolip_dashboards.report.figures import Figure, axis, colour_bar, figure
from geolip_dashboards.report.html import chart, page

RESIDUES = "RKHDENQSTCGPAVILMFYW"  # by chemistry, so that alike rows lie together


def substitutions_page(model: str, predictions: list[dict[str, Any]]) -> str | None:
    """From predictions named `PROTEIN:A24G`. None unless some protein has a whole site's worth."""
    proteins: dict[str, list[tuple[str, int, str, float]]] = defaultdict(list)
    for prediction in predictions:
        if match := re.fullmatch(r"(.*):([A-Z])(-?\d+)([A-Z])", str(prediction["input"])):
            proteins[match[1]].append((match[2], int(match[3]), match[4], prediction["value"]))
    hint = "Red is predicted to be less fit than the median variant. The wild type is blank."
    charts = [
        chart(name, hint, _heat_map(cells), wide=True)
        for name, cells in proteins.items()
        if len(cells) >= len(RESIDUES) - 1
    ]
    return page("Predicted effects of substitutions", f"From {model}.", charts) if charts else None


def _heat_map(cells: list[tuple[str, int, str, float]]) -> Figure:
    _, sites, residues, values = map(list, zip(*cells, strict=True))
    trace = {
        "type": "heatmap",
        "x": sites,
        "y": residues,
        "z": values,
        "text": [f"{wild}{site}{residue}: {value:.3f}" for wild, site, residue, value in cells],
        "hoverinfo": "text",
        "colorscale": [[0, "#b3261e"], [0.5, "#f3efe4"], [1, "#2563c9"]],
        "zmid": sorted(values)[len(values) // 2],
        "colorbar": colour_bar("predicted score"),
    }
    rows = axis("new residue", categoryarray=list(RESIDUES), dtick=1, showgrid=False)
    return figure([trace], axis("position", showgrid=False), rows, height=440)
