"""Tasks whose models need not be networks, and are calibrated on rows that they did not learn."""

import math
from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from geolip_data import Batch, Dataset, Split
from geolip_experiments.archive import Tensors
from geolip_experiments.errors import UserError
from geolip_experiments.tasks._interface import Task

COVERAGE = 0.9  # of an interval
TRUTHS = ("label", "labels", "target", "targets", "answers")

HeldOut = Tensors  # a model's `outputs` for some rows, their `truth`, and whatever else scores them
Calibration = Mapping[str, Any]  # as JSON


class Effort(NamedTuple):
    """Which variant of a baseline to fit, and within what bounds."""

    variant: int = 0
    rows: int | None = None
    """The most to train on."""
    deadline: float = math.inf
    """By `time.monotonic`. A fit that goes in rounds ends by then."""
    threads: int = 0
    """0 is all."""


class Baseline(NamedTuple):
    """A kind of predictor that a task can fit without training a network."""

    name: str
    usual: int = 1
    """Of its variants, the first so many are tried outside autotune. With 0, it is too slow to fit
    beside every run."""
    variants: int = 1


class Fit(NamedTuple):
    info: dict[str, Any]
    """The data's, with a `predictor` that describes the weights and counts its `parameters`."""
    weights: Tensors
    held_out: HeldOut | None
    """For the validation rows, or for each fold's in turn."""


class PredictorTask(Task):
    """Every predictor's scores come from its held-out outputs, by the same code."""

    usual_predictor = "network"
    baseline_rows: int | None = None
    """The most that a baseline trains on when it is only there to be compared with."""

    @property
    def calibration(self) -> Calibration:
        return self.info.get("calibration", {})

    @abstractmethod
    def predictors(self) -> dict[str, Baseline]:
        """The values of `predictor` that suit this data, beside `network`."""

    @abstractmethod
    def fit(self, kind: str, data: Dataset, cache: Path, effort: Effort) -> Fit: ...

    @abstractmethod
    def restore(self, weights: Tensors) -> nn.Module:
        """From batches to outputs, for the `predictor` in this task's `info`."""

    @abstractmethod
    def hold_out(self, network: nn.Module, batches: Iterable[Batch]) -> HeldOut: ...

    @abstractmethod
    def calibrate(self, held_out: HeldOut) -> Calibration: ...

    @abstractmethod
    def measure(self, held_out: HeldOut, calibration: Calibration) -> dict[str, float]: ...

    def clusters(self, held_out: HeldOut, groups: np.ndarray | None) -> np.ndarray | None:
        """Equal for rows of `held_out` that are not independent, given their split's `groups`."""
        return groups

    def as_given(self, held_out: HeldOut, calibration: Calibration) -> tuple[Tensor, Tensor]:
        """The outputs and the truth that a user's metric gets."""
        return held_out["outputs"], held_out["truth"]

    def scores(self, held_out: HeldOut, calibration: Calibration) -> dict[str, float]:
        """What `measure` gives, and the user's own metrics."""
        own = self.plugins.metrics(*self.as_given(held_out, calibration))
        return self.measure(held_out, calibration) | own

    def score(self, network: nn.Module, batches: Iterable[Batch]) -> dict[str, float]:
        return self.scores(self.hold_out(network, batches), self.calibration)

    def split_of(self, data: Dataset, name: str) -> Split:
        """A split of the data that it was fitted to, with all that this predictor reads."""
        return data.splits[name]


def score_of(task: Task, network: nn.Module, batches: Iterable[Batch]) -> dict[str, float]:
    """Any task's scores, with the user's own metrics."""
    if isinstance(task, PredictorTask) or not task.plugins.goals:
        return task.score(network, batches)
    seen: list[HeldOut] = []

    def note(_: nn.Module, given: tuple[Batch], outputs: Tensor) -> None:
        if not (keys := [key for key in TRUTHS if key in given[0]]):
            raise UserError(f"train.metrics need a batch to hold one of {', '.join(TRUTHS)}.")
        seen.append({"outputs": outputs.cpu(), "truth": given[0][keys[0]].cpu()})

    with network.register_forward_hook(note):
        scores = task.score(network, batches)
    return scores | task.plugins.metrics(**pooled(seen))


def pooled(parts: Sequence[HeldOut]) -> HeldOut:
    return {key: torch.cat([part[key] for part in parts]) for key in parts[0]}


def half_width(errors: Tensor) -> float:
    """Of the interval of split conformal prediction. Under nine rows, it is the largest error."""
    rank = min(len(errors), math.ceil((len(errors) + 1) * COVERAGE))
    return errors.abs().kthvalue(rank).values.item()
