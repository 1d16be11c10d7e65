"""The task that gives each row a class, several labels or a number."""

import copy
import io
import math
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from geolip_data import Batch, DataError, Dataset, Split
from geolip_data.core import TABLE_SUFFIXES, listing
from geolip_data.encoders import FrozenEncoder
from geolip_data.images import images_in
from geolip_data.inputs import Cells, Input, inputs_of, slots
from geolip_data.loading import load
from geolip_data.portable import Notation, answers, cells_of, lone_kind, unfamiliar
from geolip_data.reading import Reading, reading_with
from geolip_experiments.archive import Tensors
from geolip_experiments.console import say
from geolip_experiments.device import device_or_best
from geolip_experiments.migrations.configs import READER
from geolip_experiments.schema import Config, Role, Settings, keys_of
from geolip_experiments.tasks._evidence import Explanation, Token
from geolip_experiments.tasks._fitting import (
    Baseline,
    Calibration,
    Effort,
    Fit,
    HeldOut,
    PredictorTask,
)
from geolip_experiments.tasks._interface import Chart, Finding
from geolip_experiments.tasks._shared import outputs_and, reading_of
from geolip_experiments.tasks._supervised.baselines.ensemble import Ensemble
from geolip_experiments.tasks._supervised.baselines.linear import usual_rows, with_linear_start
from geolip_experiments.tasks._supervised.baselines.listing import baselines_for, fit_baseline
from geolip_experiments.tasks._supervised.baselines.ngrams import with_ngrams
from geolip_experiments.tasks._supervised.evidence import explanation
from geolip_experiments.tasks._supervised.features import Words
from geolip_experiments.tasks._supervised.naming import NAMERS
from geolip_experiments.tasks._supervised.network import Network, reads_alone
from geolip_experiments.tasks._supervised.novelty import Novelty, with_neighbours
from geolip_experiments.tasks._supervised.patches import patches_chart
from geolip_experiments.tasks._supervised.settings import LabelledData
from geolip_experiments.tasks._supervised.stems import TokenStem
from geolip_experiments.tasks._supervised.targets import OneClass, offsets_in, target_of
from geolip_experiments.tasks._tokens import file_named

if TYPE_CHECKING:
    from geolip_data.predicting import InputFile

CHUNK = 256  # rows that are decoded and encoded at a time in prediction
LONE = {"text": ("text", "any"), "image": ("image", "binary"), "vector": ("features", "matrix")}


class Supervised(PredictorTask):
    """Its subclasses differ in their presets, and in what they take arrays and folders for."""

    kind: ClassVar[str]
    metrics = OneClass.metrics
    columns: ClassVar[dict[str, str]] = {}  # each model's are those of its data
    architectures = ("geometric", "plain", "conv", "readout")
    Data = LabelledData
    encoder_preset: ClassVar[str | None] = None
    """A preset with a frozen `data.encoder`, which autotune uses if there is time."""
    encoders: ClassVar[Mapping[str, float]] = {}
    """Others for it to try, each with its time for a row as a multiple of the preset's."""

    def __init__(self, config: Config, info: dict[str, Any]) -> None:
        self.target = target = target_of(info | {"threshold": config.data.threshold})
        usual = target.usual_metric if config.data.reader == READER else next(iter(target.metrics))
        self.baseline_rows = usual_rows(info)
        self.is_encoded = "encoder" in info
        kinds = {column["name"]: column["kind"] for column in info["columns"]}
        self.lone = lone_kind(info)
        columns = {name: "binary" if kind == "image" else "any" for name, kind in kinds.items()}
        needs = ["regex"] * ("text" in kinds.values()) + ["pillow"] * ("image" in kinds.values())
        needs += ["transformers"] * self.is_encoded
        needs += ["sentence-transformers"] * ("text states" in info["inputs"])
        members = info.get("predictor", {}).get("members", ())
        needs += ["lightgbm"] * any(member["kind"] == "boosting" for member in members)
        vars(self).update(  # which other tasks fix for their whole class
            metrics={usual: True, **target.metrics},
            columns=dict([LONE[self.lone]]) if self.lone else columns,
            requirements=tuple(needs),
            capturable=not self.is_encoded and info.get("longest", 0) <= info.get("max_length", 0),
        )
        super().__init__(config, info)

    @classmethod
    def load(cls, config: Config, cache: Path, like: dict[str, Any] | None) -> Dataset:
        for key in keys_of(type(config)).having(Role.AUGMENTS) if config.data.encoder else ():
            if getattr(config.data, key.removeprefix("data.")):
                raise DataError(f"{key} cannot act on the stored states of data.encoder. Unset it.")
        data = load(config.data.source, cls.reading(config, cache, like))
        if like is None and "labels" in data.info:  # for the baselines
            data = replace(data, info=data.info | {"threshold": config.data.threshold})
        if like:
            return data
        if reads_alone(config, data.info):  # so that no linear model is fitted in vain
            data = replace(data, info=data.info | {"linear": []})
        return cls.refit(_with_top_layers(data), cache)

    @classmethod
    def reading(cls, config: Config, cache: Path | None, like: dict[str, Any] | None) -> Reading:
        device = str(device_or_best(config.train.device)) if config.data.encoder else "cpu"
        return reading_with(kind=cls.kind, cache=cache, device=device, **reading_of(config, like))

    @classmethod
    def preview(cls, config: Config, cache: Path) -> Dataset:
        return load(config.data.source, cls.reading(config, cache, None), preview=True)

    @classmethod
    def refit(cls, fold: Dataset, cache: Path) -> Dataset:
        return with_neighbours(with_linear_start(fold, cache))

    def network(self) -> nn.Module:
        return Network(self.config, self.info)

    def loss(self, network: nn.Module, batch: Batch) -> dict[str, Tensor]:
        for stem in network.get_submodule("stems").children() if network.training else ():
            batch = batch | stem.augmented(batch)  # type: ignore[operator]
        weights = self.class_weights if network.training else None
        outputs, truth = network(batch).float(), batch[self.target.key]
        if outputs.ndim == 3:  # each of a read-out's compartments answers by itself
            outputs, truth = outputs.flatten(0, 1), torch.cat([truth] * len(outputs))
        own = {"share": network.share} if isinstance(network, Network) and network.is_mean else {}
        return self.target.loss(outputs, truth, self.smoothing(network), weights) | own

    def predictors(self) -> dict[str, Baseline]:
        return baselines_for(self.info)

    def fit(self, kind: str, data: Dataset, cache: Path, effort: Effort) -> Fit:
        return fit_baseline(kind, data, cache, effort)

    def restore(self, weights: Tensors) -> nn.Module:
        return Ensemble(self.config, self.info, weights)

    def split_of(self, data: Dataset, name: str) -> Split:
        split, has_ngrams = data.splits[name], "ngrams" in self.info["inputs"]
        return with_ngrams(split, data.cells[name], self.info) if has_ngrams else split

    def hold_out(self, network: nn.Module, batches: Iterable[Batch]) -> HeldOut:
        outputs, truth = outputs_and(self.target.key, network, batches)
        return {"outputs": outputs, "truth": truth}

    def calibrate(self, held_out: HeldOut) -> Calibration:
        """A network was trained for its probabilities, and a baseline may give mere margins."""
        rows = held_out["outputs"], held_out["truth"]
        scale = {"scale": self.target.scale(*rows).item()} if "predictor" in self.info else {}
        return scale | self.target.interval(*rows)

    def measure(self, held_out: HeldOut, calibration: Calibration) -> dict[str, float]:
        outputs = held_out["outputs"] * calibration.get("scale", 1)
        return self.target.score(outputs, held_out["truth"], offsets_in(calibration))

    def as_given(self, held_out: HeldOut, calibration: Calibration) -> tuple[Tensor, Tensor]:
        outputs = held_out["outputs"] * calibration.get("scale", 1)
        if not self.target.names:
            outputs = self.info["target_mean"] + self.info["target_std"] * outputs[:, 0]
        return outputs, held_out["truth"]

    def predict(self, network: nn.Module, inputs: Sequence[Any]) -> list[dict[str, Any]]:
        assert isinstance(network, Novelty)
        cells, device = self._cells(inputs), next(network.buffers()).device
        outputs, novelties = [], []
        for start in range(0, len(inputs), CHUNK):
            some = {name: each[start : start + CHUNK] for name, each in cells.items()}
            split = self._encoded(some, start)
            for batch in split.to(device).batches(self.config.train.batch_size):
                outputs.append(network(batch) * self.calibration.get("scale", 1))
                novelties.append(network.novelty(batch, outputs[-1]))
        logits, novelty = torch.cat(outputs).cpu(), torch.cat(novelties).cpu()
        if overflowed := (~logits.isfinite()).any(1).nonzero().flatten().tolist():
            raise DataError(f"input {overflowed[0]} is too far from the training data's scale.")
        return self.answers(logits, novelty.numpy() + unfamiliar(self.info, cells))

    def answers(self, outputs: Tensor, novelty: np.ndarray | None = None) -> list[dict[str, Any]]:
        return answers(outputs.numpy(), novelty, self.target.info, self.config.predict.top_k)

    def trace_evidence(self, network: nn.Module, raw: Any, label: str | None) -> Explanation:
        assert isinstance(network, Network)
        cells = self._cells([raw])
        batch = self._encoded(cells, 0).to(network.prior.device).sample(1)
        (tokens,) = self.name_positions(network, batch, cells)
        return explanation(network, self.target, self.calibration, batch, tokens, label)

    def name_positions(self, network: nn.Module, batch: Batch, cells: Cells) -> list[list[Token]]:
        assert isinstance(network, Network)
        inputs = dict(zip(self.info["inputs"], self._inputs, strict=True))
        segments = [
            rows
            for kind, stem in network.stems.items()
            for rows in NAMERS[kind](stem, inputs[kind], batch, cells)
        ]
        return [list(chain(*row)) for row in zip(*segments, strict=True)]

    def read_inputs(self, argument: Any) -> list[tuple[str | None, Any]]:
        """A table's rows, a `.txt` file's lines, a folder's images, or else the argument itself."""
        path = Path(argument) if isinstance(argument, str | os.PathLike) else None
        path = file_named(argument, TABLE_SUFFIXES) if self.lone == "text" else path
        is_table = path is not None and path.suffix.lower() in TABLE_SUFFIXES
        if path and self.lone == "image" and argument and os.path.isdir(path):  # noqa: PTH112
            return [(str(each), each) for each in images_in(path)]
        if path is None or (self.lone in ("image", "text") and not is_table):
            return super().read_inputs(argument)
        if self.lone == "vector" and not is_table:
            from geolip_data.predicting import sequences_in  # which needs polars

            return [*sequences_in(path, len(self.info["mean"]))]
        if not (self.lone or is_table or os.path.exists(path)):  # noqa: PTH110
            names = listing(column["name"] for column in self.info["columns"])
            raise DataError(f"This model reads a table with {names}, and {argument!r} is no file.")
        chunks = self.input_file(path)
        return [pair for chunk in chunks for pair in zip(chunk.names, chunk.inputs, strict=True)]

    def input_file(self, path: Path) -> "InputFile":
        from geolip_data.predicting import InputFile  # which needs polars

        for note in (file := InputFile(path, self._reading)).notes:
            say(note)
        return file

    def example(self) -> Any:
        row = [self._example(column["name"], column["kind"]) for column in self.info["columns"]]
        return tuple(row) if len(row) > 1 else row[0]

    @classmethod
    def recognise_files(cls, source: str, files: Sequence[Path]) -> float:
        from geolip_data.recognition import kinds_of_files  # which needs polars

        return kinds_of_files(files)[cls.kind]

    def autotune_size(self, width: int) -> Settings:
        if "pixels" not in self.info["inputs"]:
            return {}
        patches = 8 if width >= 128 else 4  # along a side
        patch = max(4, -(-max(self.info["shape"][1:]) // patches))
        sizes = {"stem.width": min(64, width // 2), "stem.rank": min(16, width // 8)}
        return sizes | {"stem.patch": patch}

    @classmethod
    def doctor_findings(
        cls, config: Config, history: Any, findings: list[Finding]
    ) -> list[Finding]:
        if cls.kind == "table":  # it starts from a fitted linear model, with that one's gap
            losses = [each.metrics.get("val/loss", math.inf) for each in history]
            last = history[-1].metrics  # with a share if the transformer trains by itself
            lags = "train/share" in last and last["train/loss"] > 1.2 * losses[-1]
            holds = {"overfitting": losses[-1] > 1.1 * min(losses)}
            holds |= {"underfitting": lags, "small_readout": lags}
            return [finding for finding in findings if holds.get(finding.rule, True)]
        key, value = {"images": ("shift", 1), "text": ("drop_tokens", 0.2)}.get(cls.kind, (None, 0))
        if key is None or getattr(config.data, key) or config.data.encoder:
            return findings
        return [finding.advising("overfitting", f"data.{key}={value}") for finding in findings]

    @torch.no_grad()
    def report_charts(self, network: nn.Module, sample: Split) -> Iterable[Chart]:
        is_geometric = (
            isinstance(network, Network) and self.config.model.architecture == "geometric"
        )
        if "classes" in self.info and self.lone == "image" and is_geometric and not self.is_encoded:
            yield patches_chart(network, sample, self.info["classes"], self.config.stem.patch)

    @property
    def notation(self) -> Notation:
        return self._reading.notation

    def without_unread(self, network: nn.Module, info: dict[str, Any]) -> dict[str, Any]:
        """An encoder's texts have a vocabulary too, which only some linear models read."""
        if any(isinstance(part, TokenStem | Words) for part in network.modules()):
            return info
        info = copy.deepcopy(
            {k: v for k, v in info.items() if k not in ("vocabulary", "texts_with")}
        )
        info["inputs"].pop("tokens", None)
        for spec in info.get("predictor", {}).get("members", ()):
            spec["reads"] = [kind for kind in spec["reads"] if kind != "tokens"]
        return info

    def batch_of(self, inputs: Sequence[Any]) -> Batch:
        return self._encoded(self._cells(inputs), 0).sample(len(inputs))

    @cached_property
    def _reading(self) -> Reading:
        return replace(self.reading(self.config, None, self.info), stream=False)

    @cached_property
    def _inputs(self) -> list[Input]:
        return inputs_of(self.info, self._reading)

    def _encoded(self, cells: Cells, first: int) -> Split:
        parts: dict[str, Any] = {}
        for each in self._inputs:
            each.first = first
            parts |= each.encode(cells)
        return Split(parts)

    def _cells(self, inputs: Sequence[Any]) -> dict[str, np.ndarray]:
        return cells_of(inputs, self.info, self.notation)

    def _example(self, name: str, kind: str) -> Any:
        from PIL import Image

        if kind == "image":
            Image.new("L", self.info["shape"][:0:-1]).save(file := io.BytesIO(), "PNG")
            return file.getvalue()
        if kind == "vector":
            return [list(self.info[f"mean{slots(self.info)[name]}"]) for _ in range(2)]
        if kind in ("text", "date"):
            return "An example of a text." if kind == "text" else "2024-01-31"
        feature = next(each for each in self.info["features"] if each["name"] == name)
        if "mean" in feature:
            return feature.get("origin", 0) + feature["mean"]
        return [*feature["categories"], ""][0]


def _with_top_layers(data: Dataset) -> Dataset:
    """The layers that are to be fine-tuned start from the encoder's weights."""
    if "encoder_top" not in data.info:
        return data
    weights = FrozenEncoder.of(data.info, "cpu").top_weights(data.info["encoder_top"])
    kinds = [kind for kind in data.info["inputs"] if kind.endswith("states")]
    start = {f"stems.{kind}.top.{name}": each for kind in kinds for name, each in weights.items()}
    return replace(data, start=start)
