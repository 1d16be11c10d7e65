"""A predictor that is fitted already, as a run like any other."""

import tempfile
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from geolip_experiments.history import EpochMetrics
from geolip_experiments.predictor import Predictor
from geolip_experiments.tracking import folders, tags
from geolip_experiments.tracking.record import Record, RunWriter
from geolip_experiments.tracking.store import Store


def as_history(
    model: Predictor, seconds: float, epochs: Sequence[EpochMetrics] = ()
) -> tuple[EpochMetrics, ...]:
    """A baseline has one epoch. A network's last one gets its calibrated scores."""
    best = {key.replace("val/", "best/", 1): value for key, value in model.scores.items()}
    if epochs:
        return *epochs[:-1], replace(epochs[-1], metrics=epochs[-1].metrics | best)
    times = {"time/epoch_seconds": seconds, "time/total_seconds": seconds}
    metrics = model.scores | best | {"best/epoch": 1} | times
    return (EpochMetrics(1, metrics, time.time_ns() // 1_000_000),)


def record_predictor(store: Store, model: Predictor, record: Record) -> str:
    """Returns the run's id. `record` has what is known beside the model itself."""
    content = model.to_bytes()
    params = {"parameters": model.parameters}
    members = model.info.get("predictor", {}).get("members", ())
    for number, member in enumerate(members):
        own = {k: member[k] for k in ("kind", "share", "strength", "settings") if k in member}
        params |= {f"member.{number}.{key}": value for key, value in own.items()}
    with tempfile.TemporaryDirectory() as scratch:
        (weights := Path(scratch, folders.digest(content))).write_bytes(content)
        own = record.tags | {tags.KIND: "run"}
        writer = RunWriter(store, store.experiment_id(model.config.experiment))
        writer.write(replace(record, tags=own, params=params, state="COMPLETE", weights=weights))
    return writer.run_id
