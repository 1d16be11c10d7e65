"""Pictures, with each patch coloured by its nearest anchor."""

from html import escape
from typing import Any

import numpy as np
import torch
from torch import nn

from geolip_data import Split
from geolip_experiments.tasks import Chart
from geolip_model.analysis import watch

PICTURES = 8


def patches_chart(network: nn.Module, sample: Split, classes: list[str], patch: int) -> Chart:
    """One picture of each of the first classes."""
    rows = {label: row for row, label in enumerate(sample.tensors["label"].tolist())}
    labels = sorted(rows)[:PICTURES]
    images = sample.tensors["image"][[rows[label] for label in labels]]
    with watch(network) as layers:
        network({"image": images})
    nearest = [seen.state["nearest"] for seen in layers if "nearest" in seen.state]
    grids = torch.stack(nearest, 1)[:, :, 1:]  # no class token
    table = {
        "label": [classes[label] for label in labels],
        "pixels": images.permute(0, 2, 3, 1).tolist(),
        "nearest": grids.unflatten(-1, (-(-images.shape[-2] // patch), -1)).tolist(),
    }
    hint = "Patches of one colour share their nearest anchor. Each layer has its own anchors."
    return Chart("Nearest anchor by patch", hint, _mosaic(table, patch), {"patches": table})


def _mosaic(table: dict[str, list[Any]], patch: int) -> dict[str, Any]:
    """The pictures in a row, and below them each layer's anchors laid over them."""
    from plotly.colors import hex_to_rgb, qualitative

    pictures = np.array(table["pixels"], dtype=float)[..., :3]
    count, height, width, _ = pictures.shape
    pictures = np.broadcast_to(pictures, (count, height, width, 3))
    nearest = np.array(table["nearest"]).repeat(patch, -1).repeat(patch, -2)
    for layer in nearest.swapaxes(0, 1):  # the busiest anchors get the most distinct colours
        layer[:] = (-np.bincount(layer.flatten())).argsort().argsort()[layer]
    palette = np.array([hex_to_rgb(colour) for colour in qualitative.D3 + qualitative.Alphabet])
    tinted = palette[nearest[..., :height, :width] % len(palette)] * 0.7 + pictures[:, None] * 0.3
    tiles = np.concatenate([pictures[:, None], tinted], 1)

    stride, gap = -(-max(height, width) // 64), 1 + min(max(height, width), 64) // 16
    padding = [(0, 0), (0, 0), (0, gap), (0, gap), (0, 0)]
    tiles = np.pad(tiles[:, :, ::stride, ::stride], padding, constant_values=255).astype(int)
    _, rows, tall, wide, _ = tiles.shape
    mosaic = tiles.transpose(1, 2, 0, 3, 4).reshape(rows * tall, count * wide, 3)

    def axis(title: str, labels: list[str], size: int) -> dict[str, object]:
        middles = [size * index + (size - gap - 1) / 2 for index in range(len(labels))]
        return {
            "title": {"text": title, "standoff": 6},
            "tickvals": middles,
            "ticktext": labels,
            "showgrid": False,
        }

    names = [name if len(name) <= 12 else f"{name[:11]}…" for name in table["label"]]
    turned = {"tickangle": -90 if max(map(len, names)) > 3 else 0}
    layout = {
        "xaxis": axis("class", [escape(name, quote=False) for name in names], wide) | turned,
        "yaxis": axis("layer", ["image", *map(str, range(rows - 1))], tall),
        "height": 80 + 115 * rows,
    }
    return {
        "data": [{"type": "image", "z": mosaic.tolist(), "hoverinfo": "skip"}],
        "layout": layout,
    }
