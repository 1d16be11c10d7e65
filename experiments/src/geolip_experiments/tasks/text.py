"""Text classification: word tokens, the transformer, and a linear head on their mean."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import fields
from pathlib import Path
from types import MappingProxyType
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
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
from geolip_experiments.config import Config
from geolip_experiments.console import say
from geolip_experiments.tasks import Task
from geolip_experiments.tasks.embedding import TokenEmbedding
from geolip_model import build_transformer


class TextClassifier(nn.Module):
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
    metrics = MappingProxyType({"accuracy": True, "macro_f1": True, "loss": False})
    columns: ClassVar = {"text": "string"}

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
        logits = network({"tokens": tokens})
        accuracy = (logits.argmax(-1) == labels).float().mean()
        loss = F.cross_entropy(logits, labels, label_smoothing=self.smoothing(network))
        return {"accuracy": accuracy, "loss": loss}

    def score(self, network: nn.Module, batches: Iterable[Batch]) -> dict[str, float]:
        parts = zip(*((network(batch), batch["label"]) for batch in batches), strict=True)
        logits, labels = (torch.cat(part).cpu() for part in parts)
        return {
            "accuracy": (logits.argmax(-1) == labels).double().mean().item(),
            "macro_f1": macro_f1(logits.argmax(-1), labels),
            "loss": F.cross_entropy(logits.double(), labels).item(),
        }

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


def macro_f1(predicted: Tensor, labels: Tensor) -> float:
    """The mean of 2·hits / (predicted + actual), over the classes that are either."""
    both = torch.cat([predicted, labels]).bincount().double()
    hits = labels[predicted == labels].bincount(minlength=len(both))
    return (2 * hits / both).nanmean().item()


def _may_be_path(argument: str) -> bool:
    """`gone.csv` is a missing file, and `see the attached notes.txt` is a message."""
    return " " not in argument or os.path.isfile(argument)  # noqa: PTH113 (pathlib raises if long)


TASK = TextClassification
