"""Linear models and gradient boosting, tuned on validation data and scored as our networks are."""

import math
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from hashlib import sha256
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from scipy import sparse
from torch import Tensor

from geolip_data import Batch, Dataset
from geolip_experiments import archive
from geolip_experiments.files import write_atomically
from geolip_experiments.tasks._supervised.features import FEATURES
from geolip_experiments.tasks._supervised.targets import Target, target_of

NEIGHBOURS = 10_000  # training rows that a classifier keeps, to judge novelty
MOST_ROWS = {"pixels": 10_000, "vectors": 50_000, "fields": 200_000}  # to fit to, or else 100,000
NAMES = {
    "image states": "linear on the encoder",
    "text states": "linear on the encoder",
    "tokens": "TF-IDF with a linear model",
    "pixels": "linear on the pixels",
    "vectors": "linear on the mean vector",
    "fields": "linear model",
}
BESIDE = 0.3  # the scale of a field's standard score beside a text, whose features have length 1

Metrics = dict[str, float]
Table = dict[str, tuple[list[Any], Tensor]]  # each split's blocks of features, and its truth


def with_start(data: Dataset, cache: Path) -> Dataset:
    """With the best linear model as the network's start, unless there are only images and vectors."""
    info, target = data.info, target_of(data.info)
    if info.get("linear") == [] or set(info["inputs"]) <= {"pixels", "vectors"}:
        return data
    choices = [info["linear"]] if "linear" in info else list(_linear_inputs(info).values())
    fits = [(kinds, *_linear(data, kinds, cache)) for kinds in choices]
    kinds, _, layer = max(fits, key=lambda fit: _merit(target, fit[1]))
    start, info = (
        {f"linear.{name}": tensor for name, tensor in layer.items()},
        info | {"linear": kinds},
    )
    if "encoder" in info:
        assert data.train
        key = min(key for key in data.train.sample(1) if key.startswith("summary"))
        batches = data.train.batches(250, torch.Generator().manual_seed(0))
        rows = torch.cat([batch[key] for batch in islice(batches, NEIGHBOURS // 250)])
        rows = rows[: None if "classes" in info else 1, info[key.replace("summary", "widths")][0] :]
        start["neighbours"] = (127 * F.normalize(rows, math.inf)).round().to(torch.int8)
        info["neighbours"] = list(rows.shape)
    return replace(data, start=start, info=info)


def fit_baselines(data: Dataset, cache: Path) -> dict[str, Metrics]:
    found = {
        name: _linear(data, kinds, cache)[0] for name, kinds in _linear_inputs(data.info).items()
    }
    if "fields" in data.info["inputs"]:
        found["gradient boosting" + " on the fields" * (len(data.info["inputs"]) > 1)] = _boosted(
            data
        )
    return found


def _linear_inputs(info: dict[str, Any]) -> dict[str, list[str]]:
    """The inputs of each linear model, by its name. An encoder's texts are also tried as words."""
    kinds = list(info["inputs"])
    choices = [kinds]
    if {"text states", "tokens"} <= set(kinds):
        words = ["tokens"] * (info["inputs"]["tokens"] == info["inputs"]["text states"])
        choices = [[k for k in kinds if k not in without] for without in (words, ["text states"])]
    return {next(NAMES[kind] for kind in NAMES if kind in each): each for each in choices}


def _linear(data: Dataset, kinds: Sequence[str], cache: Path) -> tuple[Metrics, dict[str, Tensor]]:
    """Its scores and its weights, which are kept under a hash of what they were fitted to."""
    target, makers = target_of(data.info), [FEATURES[kind](data.info, kind) for kind in kinds]
    most = min(MOST_ROWS.get(kind, 100_000) for kind in kinds)
    most = min(
        most,
        max(
            1000,
            2
            * 10**8
            // max(m.width * (k != "tokens") + 1 for k, m in zip(kinds, makers, strict=True)),
        ),
    )
    table = _table(data, target, makers, [kind == "tokens" for kind in kinds], most)
    digest = sha256(f"{kinds} {target.key} {target.outputs} {list(table)}".encode())
    for blocks, truth in table.values():
        for part in (
            truth.numpy(),
            *(p for b in blocks for p in ((b.data, b.indices) if sparse.issparse(b) else (b,))),
        ):
            digest.update(np.ascontiguousarray(part).data)
    if not (path := cache / "baselines" / f"{digest.hexdigest()[:24]}.linear").exists():
        centres, scales = zip(
            *(_scale(k, b, len(kinds)) for k, b in zip(kinds, table["train"][0], strict=True)),
            strict=True,
        )

        def joined(blocks: list[Any]) -> Any:
            parts = [
                b if sparse.issparse(b) else (b - c) * s
                for b, c, s in zip(blocks, centres, scales, strict=True)
            ]
            return (
                sparse.hstack(list(map(sparse.csr_array, parts)), "csr")
                if "tokens" in kinds
                else np.hstack(parts)
            )

        def fit(features: Any, truth: Tensor, strength: float) -> Any:
            return _Linear(*target.fit_linear(features, truth, strength))

        strengths = (
            (1, 0.1, 10, 100)
            if kinds == ["fields"]
            else (30, 3, 300)
            if "tokens" in kinds
            else (30, 10, 100, 1000)
        )
        metrics, best = _best(
            target, {k: (joined(b), y) for k, (b, y) in table.items()}, fit, strengths
        )
        weight = best.weight * np.concatenate(
            [np.full(m.width, s) for m, s in zip(makers, scales, strict=True)]
        )
        layer = {"weight": weight, "bias": best.bias - weight @ np.concatenate(centres)}
        tensors = {name: torch.tensor(each, dtype=torch.float32) for name, each in layer.items()}
        write_atomically(path, archive.pack({"metrics": metrics}, {"layer": tensors}))
    header, groups = archive.unpack(path.read_bytes(), str(path))
    return header["metrics"], groups["layer"]


class _Linear:
    def __init__(self, weight: np.ndarray, bias: np.ndarray) -> None:
        self.weight, self.bias = weight, bias

    def __call__(self, features: Any) -> np.ndarray:
        return features @ self.weight.T + self.bias


def _scale(kind: str, block: Any, inputs: int) -> tuple[np.ndarray, float]:
    """The centre of a block of features, and a factor that gives its rows a length of about 1."""
    if kind in ("tokens", "fields"):
        return np.zeros(
            block.shape[1], np.float32
        ), BESIDE if kind == "fields" and inputs > 1 else 1
    return block.mean(0), 1 / (float(np.sqrt(block.var(0).sum())) or 1)


def _boosted(data: Dataset) -> Metrics:
    target = target_of(data.info)
    makers = [
        lambda batch: torch.cat([batch["numbers"].clamp(-3e38, 3e38), batch["categories"]], 1)
    ]
    table = _table(data, target, makers, [False], MOST_ROWS["fields"])
    kinds = sorted("mean" not in feature for feature in data.info["features"])
    rounds = max(20, min(300, 1000 // max(2, target.outputs)))  # each output gets a tree

    def fit(features: Any, truth: Tensor, choice: tuple[float, int]) -> Any:
        options = {"learning_rate": choice[0], "max_leaf_nodes": choice[1], "max_iter": rounds}
        return target.boost(features, truth, random_state=0, categorical_features=kinds, **options)

    choices = (0.1, 31), (0.03, 31), (0.1, 4), (0.03, 4)
    return _best(target, {k: (blocks[0], y) for k, (blocks, y) in table.items()}, fit, choices)[0]


def _best(
    target: Target,
    rows: Mapping[str, tuple[Any, Tensor]],
    fit: Callable[..., Any],
    choices: Iterable[Any],
) -> tuple[Metrics, Any]:
    """The best model's `val/…` and `test/…` scores. Without a validation split it is the first."""

    def scores(model: Any, split: str) -> Metrics:
        outputs = torch.tensor(model(rows[split][0]), dtype=torch.float64)
        return {f"{split}/{k}": value for k, value in target.score(outputs, rows[split][1]).items()}

    with warnings.catch_warnings(action="ignore"):  # that a fit has not quite converged
        fits = (fit(*rows["train"], choice) for choice in choices)
        best = (
            max(fits, key=lambda m: _merit(target, scores(m, "val")))
            if "val" in rows
            else next(fits)
        )
        return {
            k: v for split in rows if split != "train" for k, v in scores(best, split).items()
        }, best


def _merit(target: Target, metrics: Metrics) -> tuple[float, float]:
    """Numbers go by their loss, since a model that is shrunk to nothing can still rank them."""
    score = metrics.get(f"val/{next(iter(target.metrics))}", 0) if target.names else 0
    return score, -metrics.get("val/loss", 0)


def _table(
    data: Dataset,
    target: Target,
    makers: Sequence[Callable[[Batch], Tensor]],
    are_sparse: list[bool],
    most: int,
) -> Table:
    """Past `most` training rows, that many are drawn at random."""
    table = {}
    for name, split in data.splits.items():
        if name == "train" and len(split) > most:
            split = split.take(
                torch.randperm(len(split), generator=torch.Generator().manual_seed(0))[:most]
            )
        columns: list[list[Any]] = [[] for _ in makers]
        for batch in split.batches(250):
            for blocks, make, is_sparse in zip(columns, makers, are_sparse, strict=True):
                blocks.append(
                    sparse.csr_array(make(batch).numpy()) if is_sparse else make(batch).numpy()
                )
        joined = [
            sparse.vstack(b, "csr") if s else np.vstack(b)
            for b, s in zip(columns, are_sparse, strict=True)
        ]
        table[name] = joined, split.tensors[target.key]
    return table
