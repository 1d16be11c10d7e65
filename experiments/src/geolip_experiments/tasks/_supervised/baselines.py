"""Linear models and gradient boosting, tuned on validation data and scored as our networks are."""

import math
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from hashlib import sha256
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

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
MOST_VALUES = 200_000_000  # in the dense features that a linear model is fitted to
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
Table = dict[str, tuple[dict[str, Any], Tensor]]  # each split's features by input, and its truth


def with_start(data: Dataset, cache: Path) -> Dataset:
    """With the best linear model as the network's start. Pixels and vectors alone get none."""
    info, target = data.info, target_of(data.info)
    if info.get("linear") == [] or set(info["inputs"]) <= {"pixels", "vectors"}:
        return data
    choices = [info["linear"]] if "linear" in info else list(_linear_inputs(info).values())
    fits = [(kinds, *_linear(data, kinds, cache)) for kinds in choices]
    kinds, _, layer = max(fits, key=lambda fit: _merit(target, fit[1]))
    start = {f"linear.{name}": tensor for name, tensor in layer.items()}
    info = info | {"linear": kinds}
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
    found = {k: _linear(data, kinds, cache)[0] for k, kinds in _linear_inputs(data.info).items()}
    if "fields" in (inputs := data.info["inputs"]):
        found["gradient boosting" + " on the fields" * (len(inputs) > 1)] = _boosted(data)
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
    target, makers = target_of(data.info), {k: FEATURES[k](data.info, k) for k in kinds}
    widest = max(1 if kind == "tokens" else maker.width + 1 for kind, maker in makers.items())
    most = min(max(1000, MOST_VALUES // widest), *(MOST_ROWS.get(k, 100_000) for k in kinds))
    table = _table(data, makers, most)
    facts = kinds, target.key, target.outputs, data.info.get("threshold"), list(table)
    digest = sha256(str(facts).encode())
    for blocks, truth in table.values():
        parts = [(b.data, b.indices) if sparse.issparse(b) else (b,) for b in blocks.values()]
        for part in (truth.numpy(), *chain(*parts)):
            digest.update(np.ascontiguousarray(part).data)
    if not (path := cache / "baselines" / f"{digest.hexdigest()[:24]}.linear").exists():
        metrics, layer = _fit_linear(target, table)
        write_atomically(path, archive.pack({"metrics": metrics}, {"layer": layer}))
    header, groups = archive.unpack(path.read_bytes(), str(path))
    return header["metrics"], groups["layer"]


def _fit_linear(target: Target, table: Table) -> tuple[Metrics, dict[str, Tensor]]:
    """It is fitted to scaled features, and its weights are for the features as they are."""
    train = table["train"][0]
    scaling = {kind: _scaling(kind, block, len(train)) for kind, block in train.items()}
    centre, scale = (np.concatenate(each) for each in zip(*scaling.values(), strict=True))

    def joined(blocks: dict[str, Any]) -> Any:
        each = zip(blocks.values(), scaling.values(), strict=True)
        scaled = [b if sparse.issparse(b) else (b - middle) * by for b, (middle, by) in each]
        if "tokens" in blocks:
            return sparse.hstack(list(map(sparse.csr_array, scaled)), "csr")
        return np.hstack(scaled)

    def fit(features: Any, truth: Tensor, strength: float) -> _Linear:
        return _Linear(*target.fit_linear(features, truth, strength))

    strengths: Sequence[float] = (30, 3, 300) if "tokens" in train else (30, 10, 100, 1000)
    strengths = (1, 0.1, 10, 100) if list(train) == ["fields"] else strengths
    rows = {split: (joined(blocks), truth) for split, (blocks, truth) in table.items()}
    metrics, best = _best(target, rows, fit, strengths)
    layer = {"weight": best.weight * scale, "bias": best.bias - best.weight * scale @ centre}
    return metrics, {name: torch.tensor(each, dtype=torch.float32) for name, each in layer.items()}


class _Linear(NamedTuple):
    weight: np.ndarray
    bias: np.ndarray

    def __call__(self, features: Any) -> np.ndarray:
        return features @ self.weight.T + self.bias


def _scaling(kind: str, block: Any, inputs: int) -> tuple[np.ndarray, np.ndarray]:
    """The centre of a block of features, and factors that give its rows a length of about 1."""
    ones = np.ones(block.shape[1], np.float32)
    if kind in ("tokens", "fields"):
        return 0 * ones, BESIDE * ones if kind == "fields" and inputs > 1 else ones
    return block.mean(0), ones / (float(np.sqrt(block.var(0).sum())) or 1)


def _boosted(data: Dataset) -> Metrics:
    target = target_of(data.info)
    table = _table(data, {"fields": _raw_fields}, MOST_ROWS["fields"])
    kinds = sorted("mean" not in feature for feature in data.info["features"])
    rounds = max(20, min(300, 1000 // max(2, target.outputs)))  # each output gets a tree

    def fit(features: Any, truth: Tensor, choice: tuple[float, int]) -> Any:
        options = {"learning_rate": choice[0], "max_leaf_nodes": choice[1], "max_iter": rounds}
        return target.boost(features, truth, random_state=0, categorical_features=kinds, **options)

    choices = (0.1, 31), (0.03, 31), (0.1, 4), (0.03, 4)
    return _best(target, {k: (x["fields"], y) for k, (x, y) in table.items()}, fit, choices)[0]


def _raw_fields(batch: Batch) -> Tensor:
    return torch.cat([batch["numbers"].clamp(-3e38, 3e38), batch["categories"]], 1)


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

    def merit(model: Any) -> tuple[float, float]:
        return _merit(target, scores(model, "val") if "val" in rows else {})

    with warnings.catch_warnings(action="ignore"):  # that a fit has not quite converged
        fits = (fit(*rows["train"], choice) for choice in choices)
        best = max(islice(fits, None if "val" in rows else 1), key=merit)
        held = (scores(best, split) for split in rows if split != "train")
        return {key: value for each in held for key, value in each.items()}, best


def _merit(target: Target, metrics: Metrics) -> tuple[float, float]:
    """Numbers go by their loss, since a model that is shrunk to nothing can still rank them."""
    score = metrics.get(f"val/{next(iter(target.metrics))}", 0) if target.names else 0
    return score, -metrics.get("val/loss", 0)


def _table(data: Dataset, makers: Mapping[str, Callable[[Batch], Tensor]], most: int) -> Table:
    """Past `most` training rows, that many are drawn at random. Tokens give a sparse block."""
    table = {}
    for name, split in data.splits.items():
        if name == "train" and len(split) > most:
            order = torch.randperm(len(split), generator=torch.Generator().manual_seed(0))
            split = split.take(order[:most])
        blocks = {}
        for kind, make in makers.items():
            parts = (make(batch).numpy() for batch in split.batches(250))
            if kind == "tokens":
                blocks[kind] = sparse.vstack(list(map(sparse.csr_array, parts)), "csr")
            else:
                blocks[kind] = np.vstack(list(parts))
        table[name] = blocks, split.tensors[target_of(data.info).key]
    return table
