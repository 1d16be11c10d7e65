"""How predicted variants are scored and calibrated, assay by assay."""

import math
import statistics
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor

from geolip_data import Batch
from geolip_experiments.tasks._fitting import Calibration, HeldOut, half_width, pooled
from geolip_experiments.tasks._shared import spearman

TRUSTS = (0.75, 0.5, 0.25, 0.0)


def hold_out(scorer: Callable[[Batch], Tensor], batches: Iterable[Batch]) -> HeldOut:
    """One row for each variant."""
    parts = []
    for batch in batches:
        real = batch["index"] >= 0
        own = {"outputs": scorer(batch), "truth": batch["rank"], "zero_shot": batch["zero_shot"]}
        own["assay"] = batch["assay"][:, None].expand_as(real)
        parts.append({name: each[real].cpu().double() for name, each in own.items()})
    return pooled(parts)


def trusted(values: Any, zero_shot: Any, info: dict[str, Any], calibration: Calibration) -> Any:
    """With a `trust` below 1, the rest of a value comes from the encoder's own score."""
    if (trust := calibration.get("trust", 1)) == 1:
        return values
    slope, intercept = info["zero_shot"]
    return trust * values + (1 - trust) * (slope * zero_shot + intercept)


def calibrate(held_out: HeldOut, info: dict[str, Any]) -> Calibration:
    """A model that ranks worse than the zero-shot score is moved towards it, as far as helps."""
    scores, found = measure(held_out, info, {}), {}
    if scores["spearman"] < scores["zero_shot_spearman"]:
        tries = ({"trust": trust} for trust in TRUSTS)
        found = max(tries, key=lambda each: measure(held_out, info, each)["spearman"])
    values = trusted(held_out["outputs"], held_out["zero_shot"], info, found)
    return found | {"half_width": half_width(values - held_out["truth"])}


def measure(held_out: HeldOut, info: dict[str, Any], calibration: Calibration) -> dict[str, float]:
    """Means over the assays for which each is defined."""
    values = trusted(held_out["outputs"], held_out["zero_shot"], info, calibration)
    columns = torch.stack([values, held_out["truth"], held_out["zero_shot"]])
    assays = [columns[:, held_out["assay"] == number] for number in held_out["assay"].unique()]
    scores = {
        "spearman": [spearman(value, rank) for value, rank, _ in assays],
        "loss": [(value - rank).var(correction=0).item() for value, rank, _ in assays],
        "zero_shot_spearman": [spearman(zero_shot, rank) for _, rank, zero_shot in assays],
    }
    defined = {name: [x for x in each if not math.isnan(x)] for name, each in scores.items()}
    return {name: statistics.fmean(each or [math.nan]) for name, each in defined.items()}
