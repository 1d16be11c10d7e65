"""A task says what to read, which network to build, and how to score it.

The module `geolip_experiments.tasks.NAME` offers its task as `TASK`.
"""

import sys
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from geolip_data import Batch, DataError, Dataset
from geolip_experiments.config import Config
from geolip_experiments.errors import UserError


class Task(ABC):
    metrics: Mapping[str, bool]
    """What `score` returns, and whether higher is better. The first is the default score."""
    columns: ClassVar[dict[str, str]]
    """A served model's input columns, each `string`, `binary`, `double` or `matrix`. A raw input
    is the value of the one column, or a tuple of them."""
    requirements: ClassVar[tuple[str, ...]] = ()
    """Libraries that `predict` needs beside torch, NumPy and Pillow."""

    def __init__(self, config: Config, info: dict[str, Any]) -> None:
        """`info` is what `load` learnt from the training split. It is stored with the weights."""
        self.config, self.info = config, info
        if "loss" not in getattr(self, "metrics", ()):
            raise UserError(f"task {config.task} should define metrics, with `loss` among them.")
        self.metric = (config.train.metric or next(iter(self.metrics))).removeprefix("val/")
        if self.metric not in self.metrics:
            known = " or ".join(f"val/{name}" for name in self.metrics)
            raise UserError(f"train.metric should be {known}, not {config.train.metric}.")
        self.maximize = self.metrics[self.metric]

    @staticmethod
    @abstractmethod
    def load(config: Config, cache: Path, like: dict[str, Any] | None) -> Dataset:
        """Read the data; with `like`, in the form that a trained model's `info` describes."""

    @abstractmethod
    def network(self) -> nn.Module:
        """A module from batches to outputs, with the parts `backbone` and `head`."""

    @abstractmethod
    def loss(self, network: nn.Module, batch: Batch) -> dict[str, Tensor]:
        """The batch's mean `loss`, and other means to log as `train/NAME`."""

    @abstractmethod
    def score(self, network: nn.Module, batches: Iterable[Batch]) -> dict[str, float]:
        """The `metrics` over a whole split."""

    @abstractmethod
    def predict(self, network: nn.Module, inputs: Sequence[Any]) -> list[dict[str, Any]]:
        """One prediction for each raw input."""

    @abstractmethod
    def example(self) -> Any:
        """One raw input, to show how a registered model is called."""

    def read_inputs(self, argument: Any) -> list[tuple[str | None, Any]]:
        """The named raw inputs that one argument of `geolip predict` stands for, such as a file's
        rows. A served model does not call this, so a request can never name a file."""
        return [(str(argument) if isinstance(argument, str | Path) else None, argument)]

    def smoothing(self, network: nn.Module) -> float:
        """For `cross_entropy`. Scores are never smoothed."""
        return self.config.train.label_smoothing if network.training else 0.0

    def as_labels(self, logits: Tensor) -> list[dict[str, Any]]:
        """A classifier's predictions, for a task whose `info` has `classes`."""
        probabilities, labels = logits.softmax(-1).max(-1)
        return [
            {"label": self.info["classes"][label], "probability": probability}
            for label, probability in zip(labels.tolist(), probabilities.tolist(), strict=True)
        ]

    def count_parameters(self) -> int:
        with torch.device("meta"):
            return sum(parameter.numel() for parameter in self.network().parameters())


def _task_class(config: Config) -> type[Task]:
    module, _, name = config.task.partition(":")
    if not name:
        return import_module(f"{__name__}.{module}").TASK
    if (here := str(Path.cwd())) not in sys.path:
        sys.path.append(here)
    try:
        found = getattr(import_module(module), name, None)
    except ImportError as error:
        raise UserError(f"task {config.task} cannot be imported from here: {error}.") from None
    if not (isinstance(found, type) and issubclass(found, Task)):
        raise UserError(f"task: {module} has no subclass of Task named {name}.")
    if missing := [*found.__abstractmethods__, *["columns"] * (not hasattr(found, "columns"))]:
        raise UserError(f"task {config.task} does not define {', '.join(missing)}.")
    return found


def make_task(config: Config, info: dict[str, Any]) -> Task:
    return _task_class(config)(config, info)


def load_data(config: Config, cache: Path, like: dict[str, Any] | None = None) -> Dataset:
    with as_user_error():
        return _task_class(config).load(config, cache, like)


@contextmanager
def as_user_error() -> Iterator[None]:
    try:
        yield
    except DataError as error:
        raise UserError(str(error)) from None
