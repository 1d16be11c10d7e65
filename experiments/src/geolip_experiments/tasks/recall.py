"""A synthetic test of a memory's capacity: pairs of a key and a value, and then questions."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import Any, ClassVar, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor, nn

from geolip_data import Batch, DataError, Dataset, Split
from geolip_experiments import schema as settings
from geolip_experiments.schema import Config
from geolip_experiments.tasks import Finding, Task
from geolip_experiments.tasks._evidence import Token
from geolip_experiments.tasks._memory import memory_findings
from geolip_experiments.tasks._shared import accuracy_and_loss, as_floats, outputs_and
from geolip_model import build_transformer

HELD_OUT = 256  # rows of each of the validation and test splits
RECALLED = 0.98  # the accuracy below which the doctor looks at the memory


class RecallNetwork(nn.Module):
    """From the pairs and the keys asked about to logits (B, questions, values).

    A token holds a key and a value, which is blank in a question. Blank tokens keep the questions
    too far from the pairs for any chain of windows to reach.
    """

    def __init__(self, config: Config) -> None:
        super().__init__()
        options, model = config.options, config.model
        self.keys = nn.Embedding(options.keys + 1, model.d_model)
        self.values = nn.Embedding(options.values + 1, model.d_model)
        self.backbone = build_transformer(model)
        self.head = nn.Linear(model.d_model, options.values)
        self.gap = ((model.window or 1) - 1) * len(self.backbone.layers)

    def forward(self, batch: Batch) -> Tensor:
        questions = batch["questions"].shape[1]
        gap = batch["keys"].new_zeros(len(batch["keys"]), self.gap)  # id 0 is blank
        keys = torch.cat([batch["keys"] + 1, gap, batch["questions"] + 1], 1)
        values = torch.cat([batch["values"] + 1, gap, torch.zeros_like(batch["questions"])], 1)
        states = self.backbone(self.keys(keys) + self.values(values), is_causal=True)
        return self.head(states[:, -questions:])


class Recall(Task):
    """Recalls the value that came with a key."""

    metrics = MappingProxyType({"accuracy": True, "loss": False})
    columns: ClassVar = {"pairs": "string"}
    capturable = True
    autotune_preset = "recall"

    class Options(settings.Options):
        """What there is to remember."""

        pairs: int = Field(32, ge=1, le=4096)
        """Pairs in each row. Each is asked about once."""
        keys: int = Field(256, ge=2, le=65_536)
        """Keys to draw from. None comes twice in a row's pairs."""
        values: int = Field(64, ge=2, le=65_536)
        """Values to draw from."""
        rows: int = Field(3200, ge=1, le=1_000_000)
        """Training rows."""

        @model_validator(mode="after")
        def _check(self) -> Self:
            if self.pairs > self.keys:
                raise ValueError(f"pairs ({self.pairs}) cannot exceed options.keys ({self.keys})")
            return self

    @staticmethod
    def load(config: Config, cache: Path, like: dict[str, Any] | None) -> Dataset:
        options, data = config.options, config.data
        generator = torch.Generator().manual_seed(data.split_seed)

        def draw(rows: int) -> Split:
            def distinct(among: int) -> Tensor:
                orders = (torch.randperm(among, generator=generator) for _ in range(rows))
                return torch.stack([order[: options.pairs].clone() for order in orders])

            keys, asked = distinct(options.keys), distinct(options.pairs)
            values = torch.randint(options.values, keys.shape, generator=generator)
            questions, answers = keys.gather(1, asked), values.gather(1, asked)
            tensors = {"keys": keys, "values": values, "questions": questions, "answers": answers}
            return Split({name: tensor[: data.limit] for name, tensor in tensors.items()})

        test, val, train = draw(HELD_OUT), draw(HELD_OUT), draw(options.rows)
        note = f"Rows of {options.pairs} pairs are generated, and no file is read."
        return Dataset(train, val, test, {}, (note,))

    def network(self) -> nn.Module:
        return RecallNetwork(self.config)

    def loss(self, network: nn.Module, batch: Batch) -> dict[str, Tensor]:
        logits, answers = network(batch).flatten(0, 1), batch["answers"].flatten()
        return accuracy_and_loss(logits, answers, self.smoothing(network))

    def score(self, network: nn.Module, batches: Iterable[Batch]) -> dict[str, float]:
        logits, answers = outputs_and("answers", network, batches)
        return as_floats(accuracy_and_loss(logits.flatten(0, 1), answers.flatten()))

    def predict(self, network: nn.Module, inputs: Sequence[Any]) -> list[dict[str, Any]]:
        device, predictions = next(network.parameters()).device, []
        for text in inputs:
            batch = {name: torch.tensor([ids], device=device) for name, ids in self._parse(text)}
            probability, value = network(batch)[0, 0].softmax(-1).max(-1)
            predictions.append({"label": str(value.item()), "probability": probability.item()})
        return predictions

    def name_positions(self, network: nn.Module, batch: Batch, cells: Any) -> list[list[Token]]:
        assert isinstance(network, RecallNetwork)
        rows = zip(*(batch[name].tolist() for name in ("keys", "values", "questions")), strict=True)
        names = (
            [
                *map("{}:{}".format, keys, values),
                *["(blank)"] * network.gap,
                *map("{}?".format, asked),
            ]
            for keys, values, asked in rows
        )
        return [list(map(Token, row)) for row in names]

    def example(self) -> str:
        return "0:1 1:0 0?"

    @classmethod
    def doctor_findings(
        cls, config: Config, history: Any, findings: list[Finding]
    ) -> list[Finding]:
        """Every answer is in the input, so a model that misses any has forgotten it."""
        if history[-1].metrics["best/accuracy"] >= RECALLED:
            return findings
        return list(dict.fromkeys([*memory_findings(config, history[-1]), *findings]))

    def _parse(self, text: Any) -> list[tuple[str, list[int]]]:
        options = self.config.options
        if not (isinstance(text, str) and re.fullmatch(r"(\d{1,9}:\d{1,9} +)+\d{1,9}\?", text)):
            raise DataError(f"Give pairs and then a key, as in {self.example()!r}, not {text!r}.")
        *pairs, question = map(int, re.findall(r"\d+", text))
        keys, values = pairs[::2], pairs[1::2]
        if max(*keys, question) >= options.keys or max(values) >= options.values:
            raise DataError(f"Keys are below {options.keys} and values below {options.values}.")
        return [("keys", keys), ("values", values), ("questions", [question])]


TASK = Recall
