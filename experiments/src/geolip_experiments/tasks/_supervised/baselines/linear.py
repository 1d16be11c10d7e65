"""A linear model on each input's features. It is a baseline, and a network starts from it."""

from collections.abc import Sequence
from dataclasses import replace
from hashlib import sha256
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from geolip_data import Dataset
from geolip_experiments import archive
from geolip_experiments.files import write_atomically
from geolip_experiments.tasks._supervised.baselines.pool import Member, Pool, held_out_truth
from geolip_experiments.tasks._supervised.baselines.solvers import Layer, solve
from geolip_experiments.tasks._supervised.features import FEATURES
from geolip_experiments.tasks._supervised.targets import Target, target_of

MOST_ROWS = {"pixels": 10_000, "vectors": 50_000, "fields": 200_000}  # to fit to, or else 100,000
MOST_VALUES = 200_000_000  # in the dense features that it is fitted to
NAMES = {
    "image states": "linear on the encoder",
    "text states": "linear on the encoder",
    "tokens": "TF-IDF with a linear model",
    "pixels": "linear on the pixels",
    "vectors": "linear on the mean vector",
    "fields": "linear model",
}
BESIDE = 0.3  # the scale of a field's standard score beside a text, whose features have length 1
TUNING_FOLDS = 2


def linear_inputs(info: dict[str, Any]) -> dict[str, list[str]]:
    """The inputs of each linear model, by its name. An encoder's texts are also tried as words."""
    kinds = list(info["inputs"])
    choices = [kinds]
    if {"text states", "tokens"} <= set(kinds):
        words = ["tokens"] * (info["inputs"]["tokens"] == info["inputs"]["text states"])
        choices = [[k for k in kinds if k not in without] for without in (words, ["text states"])]
    return {next(NAMES[kind] for kind in NAMES if kind in each): each for each in choices}


def usual_rows(info: dict[str, Any]) -> int:
    return min(MOST_ROWS.get(kind, 100_000) for kind in info["inputs"])


def with_linear_start(data: Dataset, cache: Path) -> Dataset:
    """With the best linear model as the network's start. Pixels and vectors alone get none."""
    info, target = data.info, target_of(data.info)
    if info.get("linear") == [] or set(info["inputs"]) <= {"pixels", "vectors"}:
        return data
    choices = [info["linear"]] if "linear" in info else list(linear_inputs(info).values())
    fits = [fit_linear(data, kinds, cache, usual_rows(info)) for kinds in choices]
    best = fits[0]
    if data.val:
        best = max(fits, key=lambda fit: _merit(target, fit.outputs, held_out_truth(data)))
    start = {f"linear.{name}": tensor for name, tensor in best.weights.items()}
    own = {"linear": best.spec["reads"], "linear_strength": best.spec["strength"]}
    return replace(data, start={**data.start, **start}, info=info | own)


def fit_linear(data: Dataset, kinds: Sequence[str], cache: Path, most: int | None) -> Member:
    """It is kept under a hash of what it was fitted to."""
    makers = {kind: FEATURES[kind](data.info, kind) for kind in kinds}
    widest = max(1 if kind == "tokens" else maker.width + 1 for kind, maker in makers.items())
    pool = Pool.of(data, min(filter(None, (most, max(1000, MOST_VALUES // widest)))))
    blocks = {kind: pool.features(make, kind == "tokens") for kind, make in makers.items()}
    strengths: Sequence[float] = (30, 3, 300) if "tokens" in kinds else (30, 10, 100, 1000)
    strengths = (1, 0.1, 10, 100) if list(kinds) == ["fields"] else strengths
    strengths = strengths if pool.folds else [data.info.get("linear_strength", strengths[0])]
    target = pool.target
    facts = kinds, strengths, target.key, target.outputs, target.usual_metric
    digest = sha256(str((facts, data.info.get("threshold"), data.info.get("target_mean"))).encode())
    parts = [(b,) if isinstance(b, np.ndarray) else (b.data, b.indices) for b in blocks.values()]
    for part in (pool.truth.numpy(), pool.final, *chain(*pool.folds, *parts)):
        digest.update(np.ascontiguousarray(part).data)
    if not (path := cache / "baselines" / f"{digest.hexdigest()[:24]}.linear").exists():
        spec, layer, outputs = fit_blocks("linear", pool, blocks, strengths)
        groups = {"layer": layer, "held out": {} if outputs is None else {"outputs": outputs}}
        write_atomically(path, archive.pack({"spec": spec}, groups))
    header, groups = archive.unpack(path.read_bytes(), str(path))
    return Member(header["spec"], groups["layer"], groups.get("held out", {}).get("outputs"))


def fit_blocks(kind: str, pool: Pool, blocks: dict[str, Any], strengths: Sequence[float]) -> Member:
    """One layer on all blocks of features, at the strength that does best on the first folds."""
    (features, centre, scale), folds = side_by_side(blocks), pool.folds[:TUNING_FOLDS]

    def fit(rows: np.ndarray, strength: float) -> Layer:
        return solve(pool.target, features[rows], pool.truth[rows], strength, kind == "ngrams")

    def predict(layer: Layer, rows: np.ndarray) -> Tensor:
        return torch.tensor(features[rows] @ layer.weight.T + layer.bias, dtype=torch.float64)

    def merit(strength: float) -> tuple[float, float]:
        outputs = [predict(f, held) for f, (_, held) in zip(tried[strength], folds, strict=True)]
        truth = torch.cat([pool.truth[held] for _, held in folds])
        return _merit(pool.target, torch.cat(outputs), truth)

    tried = {each: [fit(train, each) for train, _ in folds] for each in strengths}
    best = max(strengths, key=merit) if len(strengths) > 1 else strengths[0]
    layer, outputs = pool.cross_fit(lambda rows: fit(rows, best), predict, tried[best])
    weight = layer.weight * scale  # for the features as they were
    own = {"weight": weight, "bias": layer.bias - weight @ centre}
    spec = {"kind": kind, "reads": list(blocks), "strength": best, "parameters": weight.size}
    return Member(spec, {k: torch.tensor(v, dtype=torch.float32) for k, v in own.items()}, outputs)


def side_by_side(blocks: dict[str, Any]) -> tuple[Any, np.ndarray, np.ndarray]:
    """The features, with the centre and the factors that give each block a length of about 1."""
    from scipy import sparse  # which prediction does without

    parts, centres, scales = [], [], []
    for kind, block in blocks.items():
        scale = np.ones(block.shape[1], np.float32)
        if kind in ("tokens", "ngrams", "fields"):
            centre = 0 * scale
            scale *= BESIDE if kind == "fields" and len(blocks) > 1 else 1
        else:
            centre = block.mean(0)
            scale /= float(np.sqrt(block.var(0).sum())) or 1
        parts.append(block if sparse.issparse(block) else (block - centre) * scale)
        centres.append(centre)
        scales.append(scale)
    is_sparse = any(map(sparse.issparse, parts))
    joined = (
        sparse.hstack([*map(sparse.csr_matrix, parts)], "csr") if is_sparse else np.hstack(parts)
    )
    return joined, np.concatenate(centres), np.concatenate(scales)


def _merit(target: Target, outputs: Tensor | None, truth: Tensor) -> tuple[float, float]:
    """Numbers go by their loss, since a model that is shrunk to nothing can still rank them."""
    assert outputs is not None
    scores = target.score(outputs, truth)
    return scores[target.usual_metric] if target.names else 0, -scores["loss"]
