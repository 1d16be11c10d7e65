"""A task's cheap baselines, fitted once for each data set, and how a model stands beside them."""

import json
from collections.abc import Callable, Sequence
from functools import partial
from hashlib import sha256
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any

from geolip_experiments.config import references
from geolip_experiments.console import say
from geolip_experiments.files import write_atomically
from geolip_experiments.home import Home
from geolip_experiments.tracking import tags
from geolip_experiments.tracking.summary import Baseline

if TYPE_CHECKING:
    from geolip_data import Dataset
    from geolip_experiments.config import Config
    from geolip_experiments.tasks import Task

FORMAT = 2


def fit_baselines(task: "Task", data: "Dataset", fingerprint: str) -> list[Baseline]:
    """A user's code may change between runs, so only those without any are kept on disk."""
    from geolip_experiments.tasks import PredictorTask

    config = task.config
    if kept := kept_baselines(config, fingerprint):
        return kept
    baselines = _attempt({"name": "the task's own"}, partial(_own_baselines, task, data))
    for kind, each in task.predictors().items() if isinstance(task, PredictorTask) else ():
        known = {"name": each.name, "predictor": kind}
        baselines += _attempt(known, partial(_fitted, task, data, known)) if each.usual else []
    if baselines and not references(config) and not any("error" in each for each in baselines):
        path = _path(config, fingerprint)
        write_atomically(path, json.dumps({"format": FORMAT, "baselines": baselines}).encode())
    return baselines


def failure(known: Baseline, error: Exception) -> Baseline:
    """The record of a baseline that could not be fitted."""
    say(f"A baseline failed, {known['name']}: {error}", "yellow")
    return known | {"metrics": {}, "error": f"{type(error).__name__}: {error}"[:300]}


def _attempt(known: Baseline, fit: Callable[[], list[Baseline]]) -> list[Baseline]:
    try:
        return fit()
    except Exception as error:  # of a library or a user's task. The model can do without it.
        return [failure(known, error)]


def _fitted(task: Any, data: "Dataset", known: Baseline) -> list[Baseline]:
    from geolip_experiments.fitting import fit_tuned

    model = fit_tuned(task, data, known["predictor"], task.baseline_rows)
    return [known | {"metrics": model.scores | model.score_test(data)}]


def _own_baselines(task: "Task", data: "Dataset") -> list[Baseline]:
    """With folds, each has its mean over them, as the task's model has."""
    fits = [task.baselines(each, Home().datasets) for each in data.folds or [data]]
    return [
        {"name": name, "metrics": {k: fmean(fit[name][k] for fit in fits) for k in metrics}}
        for name, metrics in fits[0].items()
    ]


def kept_baselines(config: "Config", fingerprint: str) -> list[Baseline]:
    path = _path(config, fingerprint)
    return (
        json.loads(path.read_bytes())["baselines"]
        if path.exists() and not config.train.metrics
        else []
    )


def _path(config: "Config", fingerprint: str) -> Path:
    data = config.data  # several labels are scored by a threshold
    facts = FORMAT, config.task, fingerprint, config.train.metric, getattr(data, "threshold", None)
    cuts = data.folds, data.refit, data.split_seed, getattr(data, "split_by", None)
    key = sha256(str((facts, cuts, getattr(data, "group_column", None))).encode()).hexdigest()[:16]
    return Home().datasets / "baselines" / f"{key}.json"


def as_tags(baselines: Sequence[Baseline], *splits: str) -> dict[str, str]:
    """With the scores on `splits` alone, since a sweep must show none on test data."""
    kept = [
        each | {"metrics": {k: v for k, v in each["metrics"].items() if k.startswith(splits)}}
        for each in baselines
    ]
    return {tags.BASELINES: json.dumps(kept)} if kept else {}
