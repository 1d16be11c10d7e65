"""What a worker tells the driver. A worker imports this, and so neither MLflow nor Optuna."""

from dataclasses import dataclass, field
from typing import Any

from geolip_experiments.history import EpochMetrics


@dataclass
class Update:
    """What one step of a trial sends to the driver."""

    worker: Any = None
    """A trial's first step only sends this handle, by which it is told what to train."""
    report: EpochMetrics | None = None
    checkpoint: bytes | None = None
    finished: bool = False
    out_of_time: bool = False
    """It finished only because `sweep.time` is spent."""
    pace: str = ""
    weights: bytes | None = None
    failure: str = ""
    device_fault: bool = False
    """The failure may be the worker's, and not the trial's."""
    notice: str = ""
    parameters: int | None = None
    tags: dict[str, str] = field(default_factory=dict)
