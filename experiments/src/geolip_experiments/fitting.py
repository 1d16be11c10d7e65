"""Fitting the predictors that need no training loop."""

import math
from dataclasses import replace
from pathlib import Path

from geolip_data import Dataset
from geolip_experiments.config import override
from geolip_experiments.errors import TrainingError, UserError
from geolip_experiments.history import merit
from geolip_experiments.home import Home
from geolip_experiments.predictor import Predictor, rows_of_model, with_ids
from geolip_experiments.tasks import Effort, PredictorTask, Task, as_user_error


def kind_of(task: Task) -> str:
    """The predictor that the task's config asks for."""
    kinds, usual = ["network"], "network"
    if isinstance(task, PredictorTask):
        kinds, usual = kinds + list(task.predictors()), task.usual_predictor
    if (kind := task.config.predictor or usual) == "ensemble":
        raise UserError(
            "Only `geolip autotune` makes an ensemble. To train its best network, name the alias "
            "geometric, or set predictor=network."
        )
    if kind not in kinds:
        raise UserError(f"predictor is {' or '.join(kinds)} for this data, not {kind}.")
    if kind != "network" and task.config.train.init_from:
        raise UserError(f"train.init_from needs predictor=network, and this is {kind}.")
    return kind


def fit_predictor(
    task: PredictorTask, data: Dataset, kind: str, effort: Effort, cache: Path | None = None
) -> Predictor:
    """One variant of a baseline, calibrated and scored on held-out rows if there are any."""
    with as_user_error():
        info, weights, held_out = task.fit(kind, data, cache or Home().datasets, effort)
    config = override(task.config, {"predictor": kind})
    predictor = Predictor(
        config, info, weights, {}, *rows_of_model(config, data), with_ids(held_out, data)
    )
    if held_out is None:
        return predictor
    if not all(each.isfinite().all() for each in held_out.values()):
        raise TrainingError("Its outputs are not finite.")
    own = predictor.task
    assert isinstance(own, PredictorTask)
    calibration = own.calibrate(held_out)
    scores = {f"val/{name}": value for name, value in own.scores(held_out, calibration).items()}
    return replace(predictor, info=info | {"calibration": calibration}, scores=scores)


def fit_tuned(
    task: PredictorTask,
    data: Dataset,
    kind: str,
    rows: int | None = None,
    cache: Path | None = None,
) -> Predictor:
    """The best of a baseline's usual variants."""
    _, usual, variants = task.predictors()[kind]
    count = (usual or variants) if data.val or data.folds else 1
    fits = (
        fit_predictor(task, data, kind, Effort(variant, rows), cache) for variant in range(count)
    )
    return min(fits, key=lambda fit: rank(task, fit.scores))


def rank(task: Task, scores: dict[str, float]) -> tuple[float, float]:
    """Sorts better validation scores first, and undefined ones last."""
    score = scores.get(f"val/{task.metric}", math.nan)
    if math.isnan(score):
        return math.inf, math.inf
    return merit(score, scores["val/loss"], task.maximize)
