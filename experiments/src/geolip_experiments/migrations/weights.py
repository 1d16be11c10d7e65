"""Weights of format 1, and checkpoints of formats 1 and 2."""

import re
from typing import Any

import torch
from torch import Tensor

from geolip_data.loading import lone_input
from geolip_experiments.migrations.configs import LABELLED

Groups = dict[str, dict[str, Tensor]]

# How the inputs of format 1 were prepared. Its first tokenizer ended a word at a combining mark.
WORDS = {
    1: r"[\p{L}\p{Nl}\p{No}]+|0+|\S",
    2: r"[\p{L}\p{Nl}\p{No}][\p{L}\p{Nl}\p{No}\p{M}\u200c\u200d]*|0+|\S",
}
PREPARATION = {
    **{"digits": "0", "cuts": True, "folds_case": True, "encoder_is_plain": True},
    **{"fit": "stretch", "ground": 255, "colour_bits": 8},
}
_STEMS = {
    "images": {r"stem\.": "stems.pixels.conv."},
    "sequences": {r"stem\.": "stems.vectors.project.0."},
    "table": {r"(?=bins|codes\.)": "stems.fields."},
    "text": {r"(?=embed\.)": "stems.tokens."},
}


def migrate_model(header: dict[str, Any], groups: Groups) -> None:
    """In place."""
    if header["format"] > 1:
        return
    task, info, weights = header["config"]["task"], header["info"], groups["network"]
    groups["network"] = _renamed(task, weights, "centre" in weights)
    if ":" in task and not {"shape", "vocabulary"} & set(info):  # which called no loader of ours
        return
    info |= PREPARATION | {"pattern": WORDS[info.get("tokenizer", 1)]}
    table = {"columns": []} | info.get("source_table", {})
    if task == "table":
        kinds = {f["name"]: "number" if "mean" in f else "category" for f in info["features"]}
        info["columns"] = [{"name": name, "kind": kind} for name, kind in kinds.items()]
        info |= {"inputs": {"fields": list(kinds)}, "linear": ["fields"]}
    elif task in LABELLED:
        names = (table.get(role) for role in ("text_column", "image_column", "file_column"))
        info |= lone_input(task, next(filter(None, names), None))
    if task in LABELLED and "encoder" in info:
        kind, width = "text states" if task == "text" else "image states", info["width"]
        info |= {"inputs": {kind: [info["columns"][0]["name"]]}, "linear": [kind]}
        info |= {"widths": [width, 2 * width], "neighbours": [info["neighbours"], width]}
    info["source_table"] = table


def migrate_checkpoint(header: dict[str, Any], groups: Groups, task: str, per_pass: int) -> None:
    """In place. One of format 1 was taken between two passes, so it needs no random state."""
    if header["format"] == 1:
        first = header["history"][0]["metrics"]["train/initial_loss"]
        header |= {"steps": len(header["history"]) * per_pass, "epoch": {"seconds": 0.0, "rows": 0}}
        groups["step"] = {"first_loss": torch.tensor(first)}
    is_encoded = "centre" in groups["network"]
    for name in {"network", "best", "average", "optimizer"} & set(groups):
        if header["format"] < 3:
            groups[name] = _renamed(task, groups[name], is_encoded)


def _renamed(task: str, tensors: dict[str, Tensor], is_encoded: bool) -> dict[str, Tensor]:
    if task not in LABELLED:
        return tensors
    kind, tensors = "text states" if task == "text" else "image states", dict(tensors)
    if "centre" in tensors:  # the linear model read standardised features
        weight = tensors["linear.weight"].double() / tensors.pop("spread")
        bias = tensors["linear.bias"] - weight @ tensors.pop("centre").double()
        tensors |= {"linear.weight": weight.float(), "linear.bias": bias.float()}
    ((old, new),) = ({r"stem\.": f"stems.{kind}.project."} if is_encoded else _STEMS[task]).items()
    return {re.sub(f"^{old}", new, name): tensor for name, tensor in tensors.items()}
