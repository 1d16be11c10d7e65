"""Text classification: word tokens, the transformer, and a linear head on their mean."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import fields
from pathlib import Path
from types import MappingProxyType
from typing import Annotated, Any, ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn

from geolip_data import Batch, DataError, Dataset
from geolip_data.tables import SUFFIXES, read_table, read_text
from geolip_data.text import (
    LABEL_NAMES,
    PAD,
    TEXT_NAMES,
    UNKNOWN,
    TextSettings,
    choose_text,
    encode,
    load_text,
)
from geolip_experiments.config import Config, Role
from geolip_experiments.console import say
from geolip_experiments.tasks import Finding, Task
from geolip_experiments.tasks._shared import (
    TableData,
    accuracy_and_loss,
    as_floats,
    outputs_and,
    prose_evidence,
    tables_among,
)
from geolip_experiments.tasks._tokens import TokenData, TokenEmbedding, bags_of_tokens
from geolip_model import build_transformer


class TextClassifier(nn.Module):
    """From padded tokens to logits."""

    def __init__(self, config: Config, info: dict[str, Any]) -> None:
        super().__init__()
        self.embed = TokenEmbedding(config.model, info)
        self.backbone = build_transformer(config.model)
        self.head = nn.Linear(config.model.d_model, len(info["classes"]))

    def forward(self, batch: Batch) -> Tensor:
        real = batch["tokens"] != PAD
        x = self.backbone(self.embed(batch["tokens"]), key_padding_mask=~real)
        return self.head((x * real[..., None]).sum(1) / real.sum(1, keepdim=True))


class TextClassification(Task):
    """Classifies rows of text that have a label."""

    metrics = MappingProxyType({"accuracy": True, "macro_f1": True, "loss": False})
    columns: ClassVar = {"text": "string"}
    capturable = True
    autotune_preset = "text"

    class Data(TableData, TokenData):
        """How texts are read and augmented."""

        text_column: Annotated[str | None, Role.READS] = None
        """The column of text, by name or by number from 1. The default is the one that fits."""
        vocab_size: int = Field(20_000, ge=8)
        """The most tokens that a text classifier's tokenizer may have."""
        drop_tokens: Annotated[float, Role.AUGMENTS] = Field(0, ge=0, lt=1)
        """Hide this share of a training text's tokens from a classifier."""

    @staticmethod
    def load(config: Config, cache: Path, like: dict[str, Any] | None) -> Dataset:
        settings = {field.name: getattr(config.data, field.name) for field in fields(TextSettings)}
        return load_text(config.data.source, like=like, **settings)

    def network(self) -> nn.Module:
        return TextClassifier(self.config, self.info)

    def loss(self, network: nn.Module, batch: Batch) -> dict[str, Tensor]:
        tokens, labels = batch["tokens"], batch["label"]
        if network.training and (share := self.config.data.drop_tokens):
            hidden = torch.rand(tokens.shape, device=tokens.device) < share
            tokens = tokens.masked_fill(hidden & (tokens != PAD), UNKNOWN)
        return accuracy_and_loss(network({"tokens": tokens}), labels, self.smoothing(network))

    def score(self, network: nn.Module, batches: Iterable[Batch]) -> dict[str, float]:
        logits, labels = outputs_and("label", network, batches)
        scores = as_floats(accuracy_and_loss(logits, labels))
        scores["macro_f1"] = macro_f1(logits.argmax(-1), labels)
        return {name: scores[name] for name in self.metrics}

    def read_inputs(self, argument: Any) -> list[tuple[str | None, Any]]:
        """A text or, if it is the path of a file, each line of a `.txt` or row of a table."""
        is_file = isinstance(argument, str) and argument.lower().endswith(SUFFIXES)
        if not isinstance(argument, os.PathLike) and not (is_file and _may_be_path(argument)):
            return super().read_inputs(argument)
        if (path := Path(argument)).suffix.lower() == ".txt":
            texts = [line.strip() for line in read_text(path).split("\n") if line.strip()]
        else:
            table = read_table(path, hints=(*TEXT_NAMES, *LABEL_NAMES))
            column = choose_text(table, self.config.data.text_column)
            say(" ".join([*table.notes, f"{path.name}: reading column {table.names[column]!r}."]))
            texts = table.text(column)
        return [(text, text) for text in texts]

    def predict(self, network: nn.Module, inputs: Sequence[Any]) -> list[dict[str, Any]]:
        for index, text in enumerate(inputs):
            if not isinstance(text, str) or not text.strip():
                raise DataError(f"Input {index} should be some text, and is {text!r}.")
        tokens, _ = encode(inputs, self.info["vocabulary"], self.info["max_length"])
        chunks = tokens.to(next(network.parameters()).device).split(self.config.train.batch_size)
        return self.as_labels(torch.cat([network({"tokens": chunk}) for chunk in chunks]))

    def example(self) -> str:
        return "An example of a text."

    @classmethod
    def recognise_files(cls, source: str, files: Sequence[Path]) -> float:
        return len(tables_among(files)) + prose_evidence(files)

    def profile_points(self, batch: Batch) -> tuple[Tensor, Tensor]:
        return bags_of_tokens(batch["tokens"])

    @classmethod
    def doctor_findings(
        cls, config: Config, history: Any, findings: list[Finding]
    ) -> list[Finding]:
        if config.data.drop_tokens:
            return findings
        return [finding.advising("overfitting", "data.drop_tokens=0.2") for finding in findings]


def macro_f1(predicted: Tensor, labels: Tensor) -> float:
    """The mean of 2·hits / (predicted + actual), over the classes that are either."""
    both = torch.cat([predicted, labels]).bincount().double()
    hits = labels[predicted == labels].bincount(minlength=len(both))
    return (2 * hits / both).nanmean().item()


def _may_be_path(argument: str) -> bool:
    """`gone.csv` is a missing file, and `see the attached notes.txt` is a message."""
    return " " not in argument or os.path.isfile(argument)  # noqa: PTH113 (pathlib raises if long)


TASK = TextClassification
