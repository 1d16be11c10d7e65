"""A task's cheap baselines, fitted once for each data set, and how a model stands beside them."""

import json
from collections.abc import Mapping, Sequence
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING, Any

from geolip_experiments.console import say
from geolip_experiments.files import write_atomically
from geolip_experiments.home import Home
from geolip_experiments.tracking import tags

if TYPE_CHECKING:
    from geolip_data import Dataset
    from geolip_experiments.config import Config
    from geolip_experiments.tasks import Task

FORMAT = 1

Baseline = dict[str, Any]  # its `name`, and its `metrics`


def fit_baselines(task: "Task", data: "Dataset", fingerprint: str) -> list[Baseline]:
    """A user's task may change between runs, so only those of built-in tasks are kept on disk."""
    config, cache = task.config, Home().datasets
    if config.data.folds:  # they would be scored on other rows than the model
        return []
    if kept := kept_baselines(config, fingerprint):
        return kept
    try:
        fitted = task.baselines(data, cache)
    except (ValueError, MemoryError) as error:
        say(f"No baselines could be fitted: {error}", "yellow")
        return []
    baselines = [{"name": name, "metrics": metrics} for name, metrics in fitted.items()]
    if baselines and ":" not in config.task:
        path = _path(config, fingerprint)
        write_atomically(path, json.dumps({"format": FORMAT, "baselines": baselines}).encode())
    return baselines


def kept_baselines(config: "Config", fingerprint: str) -> list[Baseline]:
    path = _path(config, fingerprint)
    return json.loads(path.read_bytes())["baselines"] if path.exists() else []


def _path(config: "Config", fingerprint: str) -> Path:
    threshold = getattr(config.data, "threshold", None)  # by which several labels are scored
    key = sha256(f"{FORMAT} {config.task} {fingerprint} {threshold}".encode()).hexdigest()[:16]
    return Home().datasets / "baselines" / f"{key}.json"


def as_tags(baselines: Sequence[Baseline], *splits: str) -> dict[str, str]:
    """With the scores on `splits` alone, since a sweep must show none on test data."""
    kept = [
        each | {"metrics": {k: v for k, v in each["metrics"].items() if k.startswith(splits)}}
        for each in baselines
    ]
    return {tags.BASELINES: json.dumps(kept)} if kept else {}


def baselines_in(own: Mapping[str, str]) -> list[Baseline]:
    """Of the run with these tags."""
    return json.loads(own.get(tags.BASELINES, "[]"))


def standing(own: Mapping[str, str], ours: float | None) -> tuple[bool, str]:
    """Whether a baseline of the run with these tags beats the score `ours`, and a sentence."""
    metric, sign = f"val/{own[tags.METRIC]}", 1 if own[tags.GOAL] == "max" else -1
    scores = {b["name"]: b["metrics"][metric] for b in baselines_in(own) if metric in b["metrics"]}
    if ours is None or not scores:
        return False, ""
    ranked = sorted(scores, key=lambda name: -sign * scores[name])
    listed = "; ".join(f"{name} {scores[name]:.4f}" for name in ranked)
    if sign * (scores[ranked[0]] - ours) > 1e-6:
        return True, f"A baseline beats this model's {metric} of {ours:.4f}: {listed}."
    return False, f"Baselines, beside this model's {metric} of {ours:.4f}: {listed}."
