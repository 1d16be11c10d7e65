"""What a task must define, and what it may."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn

from geolip_data import Batch, Dataset, Split
from geolip_data.inputs import Cells
from geolip_data.portable import as_labels
from geolip_experiments.errors import UserError
from geolip_experiments.history import EpochMetrics
from geolip_experiments.schema import Config, Settings, section
from geolip_experiments.tasks._evidence import Explanation, Token
from geolip_experiments.tasks._plugins import Plugins, Wrap


@dataclass(frozen=True)
class Finding:
    """One thing that is wrong with a run."""

    rule: str
    """A short name, such as `overfitting`."""
    evidence: str
    """A sentence with the numbers that show it."""
    advice: str
    """Overrides to try, as `KEY=VALUE …`."""

    def advising(self, rule: str, more: str) -> Self:
        """This finding, with `more` added to its advice if it is of that `rule`."""
        return replace(self, advice=f"{self.advice} {more}") if self.rule == rule else self


@dataclass(frozen=True)
class Chart:
    """One section of a report."""

    title: str
    hint: str
    """A sentence on how to read it."""
    figure: Any
    """A Plotly figure, or its dict."""
    tables: Mapping[str, Mapping[str, list[Any]]] = field(default_factory=dict)
    """The columns behind it, which `lab.tables` returns by these names."""


class Task(ABC):
    """All that is particular to one kind of data. Subclass it to add your own."""

    metrics: Mapping[str, bool]
    """What `score` returns, and whether higher is better. The first is the default score."""
    columns: ClassVar[dict[str, str]]
    """A served model's input columns, each `string`, `binary`, `double`, `matrix` or `any`. A raw
    input is the value of the one column, or a tuple of them."""
    requirements: ClassVar[tuple[str, ...]] = ()
    """Libraries that `predict` needs beside torch, NumPy and Pillow."""

    Options: ClassVar[type[section.Options]] = section.Options
    """The task's own settings, which become the keys `options.*` and `config.options`."""
    Data: ClassVar[type[section.Options]] = section.Options
    """Likewise for `data.*`: how its files are read. A sweep does not vary these."""
    Predict: ClassVar[type[section.Options]] = section.Options
    """Likewise for `predict.*`, which may change after training."""
    architectures: ClassVar[tuple[str, ...]] = ("geometric", "plain")
    """The values of `model.architecture` that `network` can build."""

    capturable: ClassVar[bool] = False
    """Whether a GPU may record `loss` once and replay it. It must then take all of its randomness
    from torch, keep all of its state in tensors, and do the same work for every full batch."""

    autotune_preset: ClassVar[str] = "quickstart"
    """The preset from which autotune takes all that it does not choose."""
    autotune_space: ClassVar[Mapping[str, Any]] = {}
    """Ranges for autotune to search beside its own, written as in `sweep.space`."""
    caches_encoding: ClassVar[bool] = False
    """Whether `load` is slow only the first time. Autotune then leaves it out of the budget."""
    predictions_page: ClassVar[str] = "predictions.html"
    """The name of the file in which `geolip predict` draws `prediction_charts`."""

    class_weights: Tensor | None = None
    """With `train.class_weight`, what a training row of each class should count for in `loss`."""

    def __init__(self, config: Config, info: dict[str, Any]) -> None:
        """`info` is what `load` learnt from the training split. It is stored with the weights."""
        self.config, self.info = config, info
        if "loss" not in getattr(self, "metrics", ()):
            raise UserError(f"task {config.task} should define metrics, with `loss` among them.")
        self.plugins = Plugins(config)
        if taken := self.metrics.keys() & self.plugins.goals:
            raise UserError(f"train.metrics.{min(taken)}: the task has a metric of that name.")
        self.metrics = {**self.metrics, **self.plugins.goals}
        self.metric = (config.train.metric or next(iter(self.metrics))).removeprefix("val/")
        if self.metric not in self.metrics:
            known = " or ".join(f"val/{name}" for name in self.metrics)
            raise UserError(f"train.metric should be {known}, not {config.train.metric}.")
        self.maximize = self.metrics[self.metric]

    @staticmethod
    @abstractmethod
    def load(config: Config, cache: Path, like: dict[str, Any] | None) -> Dataset:
        """Read the data; with `like`, in the form that a trained model's `info` describes. A torch
        `Dataset` or `DataLoader` will do too, alone or in a dict by split."""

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

    @classmethod
    def preview(cls, config: Config, cache: Path) -> Dataset:
        """The data for `geolip data` to sum up. It may leave out slow work that `load` does."""
        return cls.load(config, cache, None)

    @classmethod
    def refit(cls, fold: Dataset, cache: Path) -> Dataset:
        """One of `data.folds`, or all rows under `data.refit`, with whatever `load` fitted to the
        labels fitted to its own training rows."""
        return fold

    def baselines(self, data: Dataset, cache: Path) -> dict[str, dict[str, float]]:
        """Cheap models to show beside every result: by name, their `val/…` and `test/…` metrics."""
        return {}

    def read_inputs(self, argument: Any) -> list[tuple[str | None, Any]]:
        """The named raw inputs that one argument of `geolip predict` stands for, such as a file's
        rows. A served model does not call this, so a request can never name a file."""
        return [(str(argument) if isinstance(argument, str | Path) else None, argument)]

    def embeddings(self, network: nn.Module, inputs: Sequence[Any]) -> Tensor:
        """One row for each raw input. The default is what `predict` gives to the network's `head`,
        averaged over any positions."""
        rows: list[Tensor] = []

        def note(head: nn.Module, given: tuple[Tensor, ...]) -> None:
            rows.extend(
                row.reshape(-1, row.shape[-1]).mean(0) for row in torch.atleast_2d(given[0])
            )

        with network.get_submodule("head").register_forward_pre_hook(note):
            self.predict(network, inputs)
        if len(rows) != len(inputs):
            raise UserError(
                f"task {self.config.task} gave its head {len(rows)} rows for {len(inputs)} inputs, "
                "so it should define embeddings."
            )
        return torch.stack(rows)

    def name_positions(self, network: nn.Module, batch: Batch, cells: Cells) -> list[list[Token]]:
        """What each position stands for, in each row that the backbone gets from `batch`, whose
        raw inputs are `cells` if a built-in loader read them. The default numbers them."""
        return []

    def trace_evidence(self, network: nn.Module, raw: Any, label: str | None) -> Explanation:
        """For a network that ends in the read-out: the evidence for `label`, or for its answer."""
        raise UserError(f"task {self.config.task} should define trace_evidence.")

    @classmethod
    def recognise_files(cls, source: str, files: Sequence[Path]) -> float:
        """The evidence that `source`, which holds `files`, is for this task: 1 for each file that
        it could read. Without `--task`, autotune takes the built-in task with by far the most."""
        return 0

    @classmethod
    def autotune_defaults(cls, config: Config, cache: Path) -> Settings:
        """Changes to the preset that suit this data. A user's own overrides win over them."""
        return {}

    def autotune_size(self, width: int) -> Settings:
        """Settings that grow with the model's `width`, beside the transformer's own."""
        return {}

    def autotune_reasons(self) -> dict[str, str]:
        """Lines to add to autotune's plan, by their titles."""
        return {}

    @classmethod
    def doctor_findings(
        cls, config: Config, history: Sequence[EpochMetrics], findings: list[Finding]
    ) -> list[Finding]:
        """The doctor's `findings` as they should stand for this task. `history` has an item for
        each epoch, with its `epoch` and its `metrics`."""
        return findings

    def report_charts(self, network: nn.Module, sample: Split) -> Iterable[Chart]:
        """Sections for a run's report, from its network and a `sample` of validation rows."""
        return ()

    def prediction_charts(self, predictions: Sequence[dict[str, Any]]) -> Iterable[Chart]:
        """Charts of some predictions, each of which has its `input`."""
        return ()

    def smoothing(self, network: nn.Module) -> float:
        """The label smoothing for `cross_entropy`: the config's in training, and 0 in scoring."""
        return self.config.train.label_smoothing if network.training else 0.0

    def as_labels(
        self, logits: Tensor, novelty: Tensor | None = None, offsets: Tensor | float = 0
    ) -> list[dict[str, Any]]:
        """A classifier's predictions, for a task whose `info` has `classes`. The default `novelty`
        is 1 less the top probability. `offsets` move the classes' order, and no probability."""
        outputs, moves = (
            each.numpy(force=True) for each in (logits.float(), torch.as_tensor(offsets))
        )
        unlike = None if novelty is None else novelty.float().numpy(force=True)
        return as_labels(outputs, self.info["classes"], unlike, moves, self.config.predict.top_k)

    def count_parameters(self) -> int:
        # A user's part may compute with the tensors that it makes.
        with torch.random.fork_rng([]), torch.device("cpu" if self.config.model.parts else "meta"):
            return sum(parameter.numel() for parameter in network_of(self).parameters())


def network_of(task: Task, wrap: Wrap | None = None) -> nn.Module:
    """A new network of the task, with the user's own parts in it."""
    return task.plugins.swap_parts(task.network(), wrap)
