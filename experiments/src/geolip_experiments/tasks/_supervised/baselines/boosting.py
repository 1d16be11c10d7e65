"""LightGBM's trees on the numbers and categories. They are stored in its own text format."""

import json
import math
import time
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from tqdm import tqdm

from geolip_data import Batch, Dataset
from geolip_experiments.archive import Tensors
from geolip_experiments.machine import allowed_cpus
from geolip_experiments.tasks._fitting import Effort
from geolip_experiments.tasks._supervised.baselines.pool import Member, Pool
from geolip_experiments.tasks._supervised.targets import Number, OneClass, Target, target_of

MOST_TREES = 3000  # in a model, unless that leaves an output fewer than FEWEST_ROUNDS
FEWEST_ROUNDS, UNTUNED_ROUNDS = 8, 200
PATIENCE = 3.0  # rounds without gain, times the learning rate
VARIANTS = 100
ROWS_A_THREAD = 50_000  # With fewer, threads mostly wait for one another.
USUAL = (
    {"num_leaves": 31, "min_data_in_leaf": 10},
    {"num_leaves": 6, "min_data_in_leaf": 5, "feature_fraction_bynode": 0.5},
    {"num_leaves": 31, "min_data_in_leaf": 3, "extra_trees": True},
)


class Trees(nn.Module):
    """Several labels have a booster each."""

    def __init__(self, info: dict[str, Any], spec: dict[str, Any], weights: Tensors) -> None:
        from lightgbm import Booster

        super().__init__()
        texts = json.loads(zlib.decompress(weights["trees"].numpy().tobytes()))
        self.target, self.boosters = target_of(info), [Booster(model_str=text) for text in texts]

    def forward(self, batch: Batch) -> Tensor:
        rows = fields_of(batch).cpu().numpy()
        margins = [each.predict(rows, raw_score=True, num_threads=1) for each in self.boosters]
        return as_outputs(self.target, _joined(margins)).float()


def fit_boosting(data: Dataset, effort: Effort) -> Member:
    pool = Pool.of(data, effort.rows)
    target, features = pool.target, pool.features(fields_of)
    labels = target.standard(pool.truth) if isinstance(target, Number) else pool.truth
    columns = labels.view(len(labels), -1).T.numpy()
    settings = _settings(effort.variant, len(pool.final))
    rounds = max(FEWEST_ROUNDS, MOST_TREES // (1 if _is_binary(target) else target.outputs))
    settings["learning_rate"] = min(0.3, max(settings["learning_rate"], 10 / rounds))
    numbers = sum("mean" in each for each in data.info["features"])
    categories = range(numbers, features.shape[1] if settings.pop("categories") else 0)
    threads = min(effort.threads or allowed_cpus(), 1 + len(features) // ROWS_A_THREAD)
    params = settings | _objective(target) | {"num_threads": threads}
    params |= {"seed": effort.variant, "deterministic": True, "force_col_wise": True}
    params |= {"feature_pre_filter": False, "min_data_in_bin": 1, "verbose": -1}
    rounds = rounds if pool.folds else min(rounds, UNTUNED_ROUNDS)
    fits = []
    is_beside = bool(effort.threads)  # other fits, whose bars would mix with its own
    with tqdm(desc="Boosting", unit=" rounds", delay=10, mininterval=2, disable=is_beside) as bar:
        for left, column in zip(range(len(columns), 0, -1), columns, strict=True):
            seconds = (effort.deadline - time.monotonic()) / left
            options = pool, params, rounds, seconds, bar.update
            fits.append(_boost(features, column, list(categories), *options))
    boosters, margins = zip(*fits, strict=True)
    text = zlib.compress(json.dumps([each.model_to_string() for each in boosters]).encode(), 1)
    leaves = sum(each.num_trees() for each in boosters) * settings["num_leaves"]
    spec = {"kind": "boosting", "reads": ["fields"], "settings": settings, "parameters": leaves}
    weights = {"trees": torch.frombuffer(bytearray(text), dtype=torch.uint8)}
    return Member(spec, weights, as_outputs(target, _joined(margins)) if pool.folds else None)


def _boost(
    features: np.ndarray,
    labels: np.ndarray,
    categories: list[int],
    pool: Pool,
    params: dict[str, Any],
    rounds: int,
    seconds: float,
    tick: Callable[[], object],
) -> tuple[Any, np.ndarray]:
    """The final booster, and the folds' margins. All folds stop at the same round."""
    import lightgbm as lgb

    share = len(pool.folds) / (len(pool.folds) + 1.3 * pool.refits)  # the rest is the final fit's
    deadline, losses = time.monotonic() + share * seconds if share else math.inf, []

    def watch(state: Any) -> None:
        tick()
        losses.append(state.evaluation_result_list[0][2])
        stale = (state.iteration - (best := int(np.argmin(losses)))) * params["learning_rate"]
        if stale > PATIENCE or state.iteration + 1 == rounds or time.monotonic() > deadline:
            raise lgb.EarlyStopException(best, state.evaluation_result_list)

    rows = lgb.Dataset(
        features, labels.astype(float), categorical_feature=categories, params=params
    )
    margins = [np.zeros(0)]
    if pool.folds:
        found: Any = lgb.cv(
            params, rows, rounds, pool.folds, callbacks=[watch], return_cvbooster=True
        )
        boosters = found["cvbooster"].boosters
        each = zip(boosters, pool.folds, strict=True)
        margins = [
            b.predict(features[held], raw_score=True, num_threads=1) for b, (_, held) in each
        ]
        if not pool.refits:
            return boosters[0], margins[0]
        rounds = math.ceil(1.1 * found["cvbooster"].best_iteration)  # for its further rows
    final = lgb.train(
        params, rows.subset(pool.final.tolist()), rounds, callbacks=[lambda _: tick()]
    )
    return final, np.concatenate(margins)


def _settings(variant: int, rows: int) -> dict[str, Any]:
    """The usual ones, and then seeded draws."""
    draw = np.random.default_rng(variant)

    def between(low: float, high: float) -> float:
        return float(f"{math.exp(draw.uniform(math.log(low), math.log(high))):.2g}")

    common = {"learning_rate": 0.05 if rows < 50_000 else 0.1, "bagging_freq": 1}
    if variant < len(USUAL):
        return common | {"bagging_fraction": 0.8, "categories": True} | USUAL[variant]
    return common | {
        "num_leaves": round(between(3, 128)),
        "min_data_in_leaf": round(between(1, 30)),
        str(draw.choice(["feature_fraction", "feature_fraction_bynode"])): between(0.25, 1),
        "bagging_fraction": between(0.5, 1),
        "lambda_l2": between(0.01, 10),
        "extra_trees": bool(draw.random() < 0.6),
        "categories": bool(draw.random() < 0.6),
        "min_data_per_group": round(between(5, 100)),
        "max_cat_to_onehot": round(between(4, 64)),
    }


def _is_binary(target: Target) -> bool:
    return isinstance(target, OneClass) and target.outputs == 2


def _objective(target: Target) -> dict[str, Any]:
    if isinstance(target, OneClass) and not _is_binary(target):
        return {"objective": "multiclass", "num_class": target.outputs}
    return {"objective": "regression" if isinstance(target, Number) else "binary"}


def _joined(margins: Any) -> Tensor:
    return torch.from_numpy(np.column_stack(margins))


def as_outputs(target: Target, margins: Tensor) -> Tensor:
    return margins * torch.tensor([-0.5, 0.5]) if _is_binary(target) else margins


def fields_of(batch: Batch) -> Tensor:
    return torch.cat([batch["numbers"].clamp(-3e38, 3e38), batch["categories"]], 1)
