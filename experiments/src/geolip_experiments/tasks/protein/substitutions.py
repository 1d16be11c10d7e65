"""A protein's predicted substitutions, as a heat map."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from geolip_experiments.tasks import Chart

RESIDUES = "RKHDENQSTCGPAVILMFYW"  # by chemistry, so that alike rows lie together


def heat_maps(predictions: Sequence[dict[str, Any]]) -> Iterator[Chart]:
    """From predictions named `PROTEIN:A24G`, for each protein that has a whole site's worth."""
    proteins: dict[str, list[tuple[str, int, str, float]]] = defaultdict(list)
    for prediction in predictions:
        if match := re.fullmatch(r"(.*):([A-Z])(-?\d+)([A-Z])", str(prediction["input"])):
            proteins[match[1]].append((match[2], int(match[3]), match[4], prediction["value"]))
    hint = "Red is predicted to be less fit than the median variant. The wild type is blank."
    for name, cells in proteins.items():
        if len(cells) >= len(RESIDUES) - 1:
            yield Chart(f"Substitutions in {name}", hint, _heat_map(cells))


def _heat_map(cells: list[tuple[str, int, str, float]]) -> dict[str, Any]:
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
        "colorbar": {"title": {"text": "predicted score", "side": "right"}, "thickness": 10},
    }
    across = {"title": {"text": "position"}, "showgrid": False}
    up = across | {"title": {"text": "new residue"}, "categoryarray": list(RESIDUES), "dtick": 1}
    return {"data": [trace], "layout": {"xaxis": across, "yaxis": up, "height": 440}}
