"""Procrustes analysis of two trained models, layer by layer."""

from typing import Any

import torch
from torch import Tensor

from geolip_data import Split
from geolip_experiments.config import flatten, override
from geolip_experiments.errors import UserError
from geolip_experiments.held_out import described_split, own_rows
from geolip_experiments.predictor import Predictor
from geolip_model import fit_procrustes
from geolip_model.analysis import representations, watch

MAX_EXAMPLES = 1024
MIN_EXAMPLES = 8


def align_models(a: Predictor, b: Predictor) -> dict[str, Any]:
    if a.config.task != b.config.task:
        raise UserError(
            f"A reads {a.config.task} and B reads {b.config.task}: they share no input."
        )
    # B reads A's rows, in its own shape. No label is used, so A's classes stand in for its own.
    source = {key: value for key, value in flatten(a.config).items() if key.startswith("data.")}
    labelling = ("classes", "labels", "source_table", "whole")
    like = {key: value for key, value in b.info.items() if key not in labelling}
    like |= {key: value for key, value in a.info.items() if key in labelling}
    name = described_split(a)
    both = own_rows(a, name), own_rows(a, name, override(b.config, source), like)
    splits = [each.splits.get(name) for each in both]
    if splits[0] is None or splits[1] is None or len(splits[0]) < MIN_EXAMPLES:
        raise UserError(f"Aligning needs at least {MIN_EXAMPLES} validation examples.")
    if len(splits[0]) != len(splits[1]):
        raise UserError(
            "A and B cut the data into different rows, as with unequal data.max_length."
        )
    (ours, real), (theirs, their_real) = _outputs(a, splits[0]), _outputs(b, splits[1])

    by_position = real.shape[1] > 1 and torch.equal(real, their_real)
    if not by_position:
        ours, theirs = [_pool(x, real) for x in ours], [_pool(x, their_real) for x in theirs]
        real = real.any(1, keepdim=True)

    layers = []
    for i, x in enumerate(ours):
        j = max(0, round((i + 1) * len(theirs) / len(ours)) - 1)  # at the same relative depth
        layers.append({"layer_a": i, "layer_b": j, **agreement(x, theirs[j], real)})
    return alignment(layers, len(real), by_position)


def agreement(x: Tensor, y: Tensor, real: Tensor | None = None) -> dict[str, float]:
    """The share of y's variance that a rotation of x explains, on the half of the examples that it
    was not fitted to. Examples, not positions, are held out and shuffled, so the baseline keeps
    what position gives."""
    real = torch.ones(len(x), dtype=torch.bool) if real is None else real
    fit, held = torch.randperm(len(x), generator=torch.Generator().manual_seed(0)).tensor_split(2)

    def paired(rows: Tensor, offset: int) -> tuple[Tensor, Tensor]:
        others = rows.roll(offset)
        both = real[rows] & real[others]
        return x[rows][both], y[others][both]

    return {
        name: fit_procrustes(*paired(fit, offset)).explained(*paired(held, offset))
        for name, offset in (("explained", 0), ("shuffled", 1))
    }


def alignment(layers: list[Any], examples: int, by_position: bool = False) -> dict[str, Any]:
    rows = "position by position" if by_position else "averaged over positions"
    return {"layers": layers, "rows": rows, "fitted": (examples + 1) // 2, "scored": examples // 2}


@torch.no_grad()
def _outputs(model: Predictor, split: Split) -> tuple[list[Tensor], Tensor]:
    """Each layer's output (N, L, D), and which positions (N, L) are real."""
    sample, layers, real = Split(split.sample(MAX_EXAMPLES)).to(model.device), [], []
    for batch in sample.batches(model.config.train.batch_size):
        with watch(model.network) as seen:
            model.network(batch)
        # A convolutional stage gives a map, whose mean is its one position.
        outputs = [x if x.ndim == 3 else x.mean((2, 3))[:, None] for x in representations(seen)]
        layers.append([output.cpu() for output in outputs])
        padding = seen[0].padding
        real.append(torch.ones(outputs[0].shape[:2]) > 0 if padding is None else ~padding.cpu())
    return [torch.cat(layer) for layer in zip(*layers, strict=True)], torch.cat(real)


def _pool(x: Tensor, real: Tensor) -> Tensor:
    return (x * real[..., None]).sum(1, keepdim=True) / real.sum(1).clamp_min(1)[:, None, None]
