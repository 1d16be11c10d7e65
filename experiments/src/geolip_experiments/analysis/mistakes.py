"""What a model of labelled rows gets wrong, on rows that it did not learn."""

from collections import Counter
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np
import torch

from geolip_data import Dataset
from geolip_experiments.predictor import Predictor
from geolip_experiments.tasks import Supervised

WORST = 15  # rows
LONGEST = 240  # characters of an input

Columns = dict[str, list[Any]]


@torch.no_grad()
def mistakes_of(model: Predictor, data: Dataset, split: str) -> dict[str, Columns]:
    """`held_out` says which rows these are. `mistakes` has the worst, and `confusion` or
    `predictions` all of them. If `split` is `train`, they are the outputs that the model kept."""
    task = model.task
    assert isinstance(task, Supervised) and data.identity
    if split == "val":
        rows = task.split_of(data, split).to(model.device)
        held = task.hold_out(model.network, rows.batches(model.config.train.batch_size))
        places: list[int | None] = list(range(len(rows)))
    elif (held := model.held_out or {}) and "ids" in held:
        known = {each: place for place, each in enumerate(data.identity.order[split].tolist())}
        places = list(map(known.get, held["ids"].numpy().view(np.uint64).tolist()))
    else:
        return {}
    outputs = held["outputs"].float() * task.calibration.get("scale", 1)
    answers, truth, names = task.answers(outputs), held["truth"].tolist(), task.target.names
    losses = torch.stack([*map(task.target.error, outputs[:, None], held["truth"][:, None])])
    if "classes" in model.info:
        true, predicted = [names[n] for n in truth], [each["label"] for each in answers]
        pairs = sorted(Counter(zip(true, predicted, strict=True)).items())
        columns = zip(*((*pair, count) for pair, count in pairs), strict=True)
        tables = {
            "confusion": dict(zip(("true", "predicted", "count"), map(list, columns), strict=True))
        }
    elif names:
        true = [", ".join(np.compress(row, names)) for row in truth]
        predicted, tables = [", ".join(each["labels"]) for each in answers], {}
    else:
        true, predicted = truth, [each["value"] for each in answers]
        tables = {"predictions": {"true": true, "predicted": predicted}}
    wrong = [n for n in losses.argsort(descending=True).tolist() if true[n] != predicted[n]]
    worst = [(n, place) for n in wrong if (place := places[n]) is not None][:WORST]
    column = model.info.get("source_table", {}).get("label_column") or "the label"
    about = {
        "rows": len(true),
        "wrong": len(wrong) if names else None,
        "is_folds": bool(model.config.data.folds),
        "column": column if isinstance(column, str) else ", ".join(column),
    }
    return tables | {
        "held_out": {key: [value] for key, value in about.items()},
        "mistakes": {
            "input": [_written(model.info, data.cells[split], place) for _, place in worst],
            "true": [true[n] for n, _ in worst],
            "predicted": [predicted[n] for n, _ in worst],
        },
    }


def _written(info: dict[str, Any], cells: Any, row: int) -> str:
    def text(kind: str, cell: Any) -> str:
        if kind == "image":
            return Path(str(cell or "")).name
        if kind == "vector":
            return f"{len(cell)} steps"
        if not isinstance(cell, str) and np.isnan(cell):
            return ""
        if kind == "date":
            return f"{datetime.fromtimestamp(cell, UTC):%Y-%m-%d}"
        return cell if isinstance(cell, str) else f"{cell:.7g}"

    parts = {c["name"]: text(c["kind"], cells[c["name"]][row]) for c in info["columns"]}
    whole = "; ".join(f"{k}: {v}" if len(parts) > 1 else v for k, v in parts.items())
    return whole if len(whole) <= LONGEST else whole[:LONGEST] + "…"
