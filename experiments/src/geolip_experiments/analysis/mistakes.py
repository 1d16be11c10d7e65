"""What a model of labelled rows gets wrong, on rows that it did not learn."""

from collections import Counter
from typing import Any

import numpy as np
import torch

from geolip_data import Dataset
from geolip_experiments.analysis.inspection import Columns
from geolip_experiments.predictor import Predictor
from geolip_experiments.tasks import Supervised
from geolip_experiments.tasks._shared import outputs_and
from geolip_experiments.tasks._supervised.naming import as_text

WORST = 15  # rows
LONGEST = 240  # characters of an input


@torch.no_grad()
def mistakes_of(model: Predictor, data: Dataset, split: str) -> dict[str, Columns]:
    """`held_out` says which rows these are. `mistakes` has the worst, and `confusion` or
    `predictions` all of them. If `split` is `train`, they are the outputs that the model kept.
    A user's own classifier has only the `confusion`."""
    if not isinstance(task := model.task, Supervised):
        if not (split == "val" and (names := model.info.get("classes"))):
            return {}
        batches = data.splits[split].to(model.device).batches(model.config.train.batch_size)
        logits, labels = outputs_and("label", model.network, batches)
        numbers = labels.tolist(), logits.argmax(-1).tolist()
        return _confusion(*([names[n] for n in each] for each in numbers))
    assert data.identity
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
        tables = _confusion(true, predicted)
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


def _confusion(true: list[str], predicted: list[str]) -> dict[str, Columns]:
    cells = sorted((*pair, n) for pair, n in Counter(zip(true, predicted, strict=True)).items())
    columns = map(list, zip(*cells, strict=True))
    return {"confusion": dict(zip(("true", "predicted", "count"), columns, strict=True))}


def _written(info: dict[str, Any], cells: Any, row: int) -> str:
    parts = {c["name"]: as_text(c["kind"], cells[c["name"]][row]) for c in info["columns"]}
    whole = "; ".join(f"{k}: {v}" if len(parts) > 1 else v for k, v in parts.items())
    return whole if len(whole) <= LONGEST else whole[:LONGEST] + "…"
