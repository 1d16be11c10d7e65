"""A network, a baseline or an ensemble, with all that is needed to use it on raw input."""

import copy
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from hashlib import sha256
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from geolip_data import DataError, Dataset, Split
from geolip_data.core import TABLE_SUFFIXES, Assignments
from geolip_data.images import is_one_image
from geolip_data.memory import is_frame, is_table_or_array, rows_of
from geolip_data.portable import answered
from geolip_experiments import archive
from geolip_experiments.config import (
    Config,
    Overrides,
    Role,
    build,
    differences,
    flatten,
    keys_of,
    load_config,
    overridden,
)
from geolip_experiments.console import say
from geolip_experiments.device import device_or_best
from geolip_experiments.errors import UserError
from geolip_experiments.migrations.reading import scored_on
from geolip_experiments.migrations.weights import migrate_model
from geolip_experiments.tasks import (
    Explanation,
    HeldOut,
    PredictorTask,
    Task,
    as_user_error,
    make_task,
    network_of,
    score_of,
)

EXPORTED = "exported_from"  # in the `info` of an export: the digest of the weights in its store
MOST_OUTPUTS = 500_000  # that are stored of held-out rows
PRIVATE = "private"  # in an export, in the place of a path


@dataclass
class Predictor:
    """Weights, with the config and preprocessing that they were trained under."""

    config: Config
    info: dict[str, Any]
    """Preprocessing and label names."""
    weights: archive.Tensors
    scores: dict[str, float]
    """The validation metrics of these weights."""
    val_fingerprint: str
    """Identifies the rows that it was scored on."""
    lineage: tuple[Assignments, ...] = ()
    """The rows of each of its splits, and then those of the models from which it started."""
    held_out: HeldOut | None = field(default=None, repr=False)
    """Its outputs for the rows that it was scored on. Those of folds are stored with it, since
    these weights cannot give them again."""
    digest: str = ""
    """Of its weights as a store has them, if it was read from one or from an export."""

    def to_bytes(self) -> bytes:
        header = {
            "config": flatten(self.config),
            "info": self.info,
            "scores": self.scores,
            "val_fingerprint": self.val_fingerprint,
        }
        groups, held = {"network": self.weights}, self.held_out or {}
        if "ids" in held and (self.config.data.folds or self.config.data.refit):
            rows = max(1000, MOST_OUTPUTS // held["outputs"][0].numel())
            groups["held_out"] = {
                k: t[:rows].float() if k == "outputs" else t[:rows] for k, t in held.items()
            }
        return archive.pack_with_rows(header, groups, self.lineage)

    @classmethod
    def from_bytes(cls, content: bytes, what: str, code: Mapping[str, str] = {}) -> Self:
        """`code` is for weights of an earlier release, which hold none."""
        header, groups = archive.unpack(content, what)
        migrate_model(header, groups)
        scored = header["scores"], header["val_fingerprint"], archive.lineage_in(header, groups)
        config = build({"code": code}, header["config"])
        digest = header["info"].get(EXPORTED) or sha256(content).hexdigest()
        return cls(
            config,
            header["info"],
            groups.get("network", {}),
            *scored,
            groups.get("held_out"),
            digest,
        )

    @property
    def is_network(self) -> bool:
        return self.config.is_network

    def check_is_network(self, purpose: str) -> None:
        if not self.is_network:
            raise UserError(
                f"Only a network can {purpose}, and this is predictor={self.config.predictor}. "
                "Autotune registers its best network under the alias geometric."
            )

    @cached_property
    def task(self) -> Task:
        return make_task(self.config, self.info)

    @cached_property
    def device(self) -> torch.device:
        return device_or_best(self.config.train.device)

    @cached_property
    def network(self) -> nn.Module:
        """In eval mode, on `device`."""
        try:
            if isinstance(self.task, PredictorTask) and not self.is_network:
                network = self.task.restore(self.weights)
            else:
                network = network_of(self.task)
                network.load_state_dict(self.weights)
        except RuntimeError as error:
            raise UserError(f"The weights do not fit their own config: {error}") from None
        return network.to(self.device).eval()

    @cached_property
    def parameters(self) -> int:
        """A network's, or what stands for them in a baseline or an ensemble."""
        own = self.info.get("predictor")
        return own["parameters"] if own else sum(p.numel() for p in self.network.parameters())

    def build(self) -> object:
        """Now, so that code which may not run and weights which do not fit are refused at once."""
        return self.network

    @torch.no_grad()
    def score(self, split: Split, prefix: str) -> dict[str, float]:
        batches = split.to(self.device).batches(self.config.train.batch_size)
        scores = score_of(self.task, self.network, batches)
        return {f"{prefix}/{name}": value for name, value in scores.items()}

    def score_test(self, data: Dataset) -> dict[str, float]:
        """On the data that it was fitted to."""
        if not data.test:
            return {}
        task = self.task
        rows = task.split_of(data, "test") if isinstance(task, PredictorTask) else data.test
        return self.score(rows, "test")

    def read_inputs(self, inputs: Any) -> list[tuple[str | None, Any]]:
        """Named raw inputs, from a frame, an array, or one or more arguments such as files."""
        columns, shape = list(self.task.columns), self.info.get("shape", [1])
        if isinstance(inputs, str | bytes | bytearray | os.PathLike) or (
            self.task.columns == {"image": "binary"} and is_one_image(inputs, shape)
        ):
            inputs = [inputs]
        if not isinstance(inputs, Iterable) or _is_dict_of_columns(inputs, columns):
            raise UserError("Give a list of inputs, a frame or an array. Put one input in a list.")
        with as_user_error():
            if not is_table_or_array(inputs):
                inputs = list(inputs)
                if len(inputs) == 1 and ":" not in self.config.task and _is_folder(inputs[0]):
                    inputs = [Path(inputs[0])]  # among other inputs, it may be a mere word
                return [each for argument in inputs for each in self.task.read_inputs(argument)]
            named: list[tuple[str | None, Any]] = []
            column = getattr(self.config.data, "text_column", None)
            if "data.text_column" not in self.info.get("overridden", ()):
                column = self.info.get("source_table", {}).get("text_column", column)
            for row in rows_of(inputs, columns, column, self.info.get("white")):
                # A frame has one input a row. A text that ends in .txt need not be a file.
                if is_frame(inputs) or (isinstance(row, str) and not os.path.exists(row)):  # noqa: PTH110
                    named.append((row if isinstance(row, str) else None, row))
                else:
                    named += self.task.read_inputs(row)
            return named

    @torch.no_grad()
    def predict(self, inputs: Sequence[Any]) -> list[dict[str, Any]]:
        self._check_top_k()
        with as_user_error():
            for fault in (raw for raw in inputs if isinstance(raw, DataError)):
                raise fault
            return self._predict(inputs) if len(inputs) else []

    def _predict(self, inputs: Sequence[Any]) -> list[dict[str, Any]]:
        return self.task.predict(self.network, inputs)

    def answer_each(self, inputs: Sequence[Any]) -> list[dict[str, Any]]:
        """As `predict`, but an input that has no answer gets the reason, as `error`."""
        self._check_top_k()
        with suppress(UserError):
            return self.predict(inputs)
        self.predict([self.task.example()])  # so that a fault of the model's own is no row's
        return answered(self.predict, inputs, UserError)

    def answer(self, given: Any) -> list[dict[str, Any]]:
        """For all that `read_inputs` takes, each with its name as `input`. One bad row does not
        spoil a file or a folder."""
        given = list(given) if isinstance(given, Iterator) else given
        named = self.read_inputs(given)
        has_rows = any(map(_holds_rows, given if isinstance(given, list | tuple) else [given]))
        found = (self.answer_each if has_rows else self.predict)([raw for _, raw in named])
        names = (index if name is None else name for index, (name, _) in enumerate(named))
        rows = [{"input": name, **answer} for name, answer in zip(names, found, strict=True)]
        if has_rows and (lacking := [row for row in rows if "error" in row]):
            first = f"{lacking[0]['input']}: {lacking[0]['error']}"
            if len(lacking) == len(rows):
                raise UserError(first)
            say(f"{len(lacking):,} of {len(rows):,} rows have no answer. The first is {first}")
        return rows

    def _check_top_k(self) -> None:
        if self.config.predict.top_k and "classes" not in self.info:
            raise UserError("predict.top_k is for classifiers, and this model has no classes.")

    @torch.no_grad()
    def embed(self, inputs: Sequence[Any]) -> Tensor:
        self.check_is_network("embed its inputs")
        if not len(inputs):  # no rows, of the right width
            return self.embed([self.task.example()])[:0]
        with as_user_error():
            return self.task.embeddings(self.network, inputs).float().cpu()

    @torch.no_grad()
    def explain(self, raw: Any, label: str | None) -> Explanation:
        with as_user_error():
            return self.task.trace_evidence(self.network, raw, label)

    def changed(self, *overrides: Overrides) -> Self:
        """The same network, with other `predict.*` keys, or another way to read tables."""
        if not any(overrides):
            return self
        config = load_config(self.config, *overrides)
        reading = keys_of(type(config)).having(Role.READS)
        for key in differences(self.config, config):
            if not key.startswith("predict.") and key not in reading:
                raise UserError(
                    f"A trained model's {key} cannot change. Only predict.* keys can, and "
                    f"{', '.join(reading)}."
                )
        info, given = self.info, {key for each in overrides for key in overridden(each)}
        if given := given & set(reading):  # these must fit a table, where the model's own need not
            info = info | {"overridden": sorted(given.union(info.get("overridden", ())))}
        other = copy.copy(self)  # with any network that it has built
        other.config, other.info = config, info
        vars(other).pop("task", None)
        return other

    def check_initialises(self, config: Config) -> None:
        """Refuse to start `config` from these weights unless it has the same architecture."""
        self.check_is_network("be fine-tuned")
        changes = [
            f"{key} is {old} there and {new} here"
            for key, (old, new) in differences(self.config, config).items()
            if key.startswith(("task", "model.", "stem.")) and key != "model.dropout"
        ]
        if changes:
            source = config.train.init_from
            raise UserError(
                f"train.init_from names another architecture: {'; '.join(changes)}. To start "
                f"from its settings too, run: geolip train train.init_from={source}"
            )

    def initialise(self, task: Task, network: nn.Module) -> None:
        """Copy the weights into `network`, but for those tied to other classes, tokens or sizes."""
        self.check_initialises(task.config)
        weights = network.state_dict()
        outputs = next((key for key in ("classes", "labels") if key in task.info), "vocabulary")
        same_outputs = task.info.get(outputs) == self.info.get(outputs)
        for name, tensor in self.weights.items():
            if (
                name.endswith("embed.tokens.weight") and name in weights
            ):  # each token that both know keeps its vector
                rows = dict(zip(self.info["vocabulary"], tensor, strict=True))
                for row, token in zip(weights[name], task.info["vocabulary"], strict=True):
                    row.copy_(rows.get(token, row))
            elif (
                name in weights
                and tensor.shape == weights[name].shape
                and (same_outputs or not name.startswith("head."))
            ):
                weights[name].copy_(tensor)


def with_ids(held_out: HeldOut | None, data: Dataset) -> HeldOut | None:
    """So that a report can show a row that it got wrong."""
    if not (held_out and data.identity and data.identity.order and "columns" in data.info):
        return held_out
    ids = data.identity.held_out_ids()
    is_whole = len(ids) == len(held_out["truth"])
    return held_out | ({"ids": torch.tensor(ids.view(np.int64))} if is_whole else {})


def rows_of_model(config: Config, data: Dataset) -> tuple[str, tuple[Assignments, ...]]:
    """The `val_fingerprint` and the `lineage` of a new model of this data."""
    own = [data.identity.assignments] if data.identity else []
    lineage = tuple(each.joined() if config.data.refit else each for each in own)
    return scored_on(config.data.reader, data), lineage


def _holds_rows(argument: Any) -> bool:
    if not isinstance(argument, str | os.PathLike) or not os.path.exists(argument):  # noqa: PTH110
        return False
    return Path(argument).is_dir() or Path(argument).suffix.lower() in TABLE_SUFFIXES


def _is_folder(argument: Any) -> bool:
    return isinstance(argument, str) and any(map(str.isalnum, argument)) and os.path.isdir(argument)  # noqa: PTH112


def _is_dict_of_columns(inputs: Any, columns: list[str]) -> bool:
    """Iterating over it would take the columns' names for the inputs."""
    return isinstance(inputs, Mapping) and any(
        key in columns or isinstance(cells, list) or is_table_or_array(cells)
        for key, cells in inputs.items()
    )
