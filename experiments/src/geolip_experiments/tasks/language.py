"""A causal language model over characters."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from geolip_data import Batch, DataError, Dataset
from geolip_data.core import read_text
from geolip_data.corpus import IGNORED, encode_characters, load_corpus
from geolip_experiments.errors import UserError
from geolip_experiments.schema import Config, Options
from geolip_experiments.tasks import Task
from geolip_experiments.tasks._evidence import Token
from geolip_experiments.tasks._shared import PROSE, prose_evidence, reading_of
from geolip_experiments.tasks._tokens import TokenData, TokenEmbedding, file_named
from geolip_model import build_transformer


class LanguageModel(nn.Module):
    """From characters to the logits of each next one."""

    def __init__(self, config: Config, info: dict[str, Any]) -> None:
        super().__init__()
        self.embed = TokenEmbedding(config.model, info)
        self.backbone = build_transformer(config.model)
        self.head = nn.Linear(config.model.d_model, len(info["vocabulary"]))

    def forward(self, batch: Batch) -> Tensor:
        return self.head(self.states(batch["tokens"]))

    def states(self, tokens: Tensor, memory: dict[Any, Any] | None = None) -> Tensor:
        return self.backbone(self.embed(tokens), is_causal=True, memory=memory)


class LanguageModelling(Task):
    """Models the characters of a text."""

    metrics = MappingProxyType({"loss": False})
    columns: ClassVar = {"prompt": "string"}
    capturable = True
    autotune_preset = "shakespeare"
    Data = TokenData

    class Predict(Options):
        """How a prompt is continued."""

        length: int = Field(200, ge=1, le=100_000)
        """Characters that a language model writes after each prompt."""
        temperature: float = Field(0.8, ge=0)
        """How random the text is. At 0, the likeliest character is chosen."""
        seed: int = Field(0, ge=0, lt=2**32)
        """The seed with which a language model samples its text."""

    @staticmethod
    def load(config: Config, cache: Path, like: dict[str, Any] | None) -> Dataset:
        data = config.data
        if data.limit and "data.max_length" in config.sweep.space:
            raise UserError("data.limit counts rows of data.max_length, so that cannot be swept.")
        return load_corpus(data.source, context=data.max_length, **reading_of(config, like))

    def network(self) -> nn.Module:
        return LanguageModel(self.config, self.info)

    def loss(self, network: nn.Module, batch: Batch) -> dict[str, Tensor]:
        targets = batch["targets"].flatten().long()
        logits = network(batch).flatten(0, 1)
        return {"loss": F.cross_entropy(logits, targets, label_smoothing=self.smoothing(network))}

    def score(self, network: nn.Module, batches: Iterable[Batch]) -> dict[str, float]:
        """In nats for each character."""
        sums = []
        for batch in batches:
            count = (batch["targets"] != IGNORED).sum()
            sums.append(torch.stack([self.loss(network, batch)["loss"] * count, count]))
        total, count = torch.stack(sums).cpu().double().sum(0)
        return {"loss": (total / count).item()}

    def predict(self, network: nn.Module, inputs: Sequence[Any]) -> list[dict[str, Any]]:
        return [{"value": self._continue(network, prompt)} for prompt in inputs]

    def name_positions(self, network: nn.Module, batch: Batch, cells: Any) -> list[list[Token]]:
        letters = [each if len(each) == 1 else "\ufffd" for each in self.info["vocabulary"]]
        texts = ("".join(letters[n] for n in row) for row in batch["tokens"].tolist())
        return [[Token(c, None, text, (n, n + 1)) for n, c in enumerate(text)] for text in texts]

    def read_inputs(self, argument: Any) -> list[tuple[str | None, Any]]:
        """A prompt, or a file that holds one."""
        path = file_named(argument, PROSE)
        return super().read_inputs(read_text(path) if path else argument)

    def example(self) -> str:
        return "".join(self.info["vocabulary"][-3:])

    def embeddings(self, network: nn.Module, inputs: Sequence[Any]) -> Tensor:
        """The mean of the states of as much of each prompt as the model would read."""
        assert isinstance(network, LanguageModel)
        device, context = next(network.parameters()).device, self.info["max_length"]
        prompts = (torch.tensor([self._encode(text)[-context:]], device=device) for text in inputs)
        return torch.cat([network.states(tokens).mean(1) for tokens in prompts])

    @classmethod
    def recognise_files(cls, source: str, files: Sequence[Path]) -> float:
        return prose_evidence(files)

    def _encode(self, prompt: Any) -> list[int]:
        vocabulary = self.info["vocabulary"]
        if not isinstance(prompt, str) or not prompt:
            raise DataError(f"A prompt should be some text, and this is {prompt!r}.")
        if unknown := sorted(set(prompt) - set(vocabulary)):
            raise DataError(f"The prompt has characters that the training text lacks: {unknown}.")
        return encode_characters(prompt, vocabulary).tolist()

    def _continue(self, network: nn.Module, prompt: Any) -> str:
        assert isinstance(network, LanguageModel)
        vocabulary, settings, model = (
            self.info["vocabulary"],
            self.config.predict,
            self.config.model,
        )
        ids, device = self._encode(prompt), next(network.parameters()).device
        generator = torch.Generator().manual_seed(settings.seed)
        # Learned positions end with the context, so only rotary ones can run on from a memory.
        memory: dict[Any, Any] | None = {} if model.is_linear and model.rope else None
        unread = ids if memory is not None else ids[-self.info["max_length"] :]
        for _ in range(settings.length):
            states = network.states(torch.tensor([unread], device=device), memory)
            logits = network.head(states)[0, -1, 1:].cpu()  # id 0 is no character
            chances = ((logits - logits.max()) / max(settings.temperature, 1e-6)).softmax(-1)
            ids.append(1 + int(torch.multinomial(chances, 1, generator=generator)))
            unread = ids[-1:] if memory is not None else ids[-self.info["max_length"] :]
        return "".join(vocabulary[i] for i in ids[len(prompt) :])


TASK = LanguageModelling
