"""Classes or numbers for texts: word tokens, the transformer, and a linear head on their mean."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn

from geolip_data import Batch, DataError, Dataset
from geolip_data.core import Reading
from geolip_data.encoders import load_encoded_text
from geolip_data.labelled import truth
from geolip_data.tables import SUFFIXES
from geolip_data.text import PAD, UNKNOWN, encode, load_text, read_texts, texts_in
from geolip_data.text import words as words_of
from geolip_experiments.config import Config, Role, Settings, override
from geolip_experiments.console import say
from geolip_experiments.tasks import Finding, locate
from geolip_experiments.tasks._encoded import (
    EncodedNetwork,
    MaybeEncoded,
    encoder_named,
    encoder_of,
    pooled,
    seconds_for,
    with_baseline,
)
from geolip_experiments.tasks._estimators import Fitted, linear_models
from geolip_experiments.tasks._shared import (
    EncoderData,
    LabelledData,
    prose_evidence,
    reading_of,
    tables_among,
)
from geolip_experiments.tasks._supervised import linear_head
from geolip_experiments.tasks._tokens import TokenData, TokenEmbedding, bags_of_tokens, file_named
from geolip_model import build_transformer

PIECES = 1.3  # an encoder's tokens for each of ours, roughly


class TextClassifier(nn.Module):
    """From padded tokens to logits."""

    def __init__(self, config: Config, info: dict[str, Any]) -> None:
        super().__init__()
        self.embed = TokenEmbedding(config.model, info)
        self.backbone = build_transformer(config.model)
        self.head = linear_head(config, info)

    def forward(self, batch: Batch) -> Tensor:
        real = batch["tokens"] != PAD
        x = self.backbone(self.embed(batch["tokens"]), key_padding_mask=~real)
        return self.head((x * real[..., None]).sum(1) / real.sum(1, keepdim=True))


class TextClassification(MaybeEncoded):
    """Classifies or scores rows of text that have a label."""

    columns: ClassVar = {"text": "string"}
    requirements = ("regex",)
    capturable = True
    autotune_preset = "text"
    autotune_encoder_preset = "text-pretrained"

    class Data(LabelledData, TokenData, EncoderData):
        """How texts are read and augmented."""

        text_column: Annotated[str | None, Role.READS] = None
        """The column of text, by name or by number from 1. The default is the one that fits."""
        vocab_size: Annotated[int, Role.PREPARES] = Field(20_000, ge=8)
        """The most tokens that a text classifier's tokenizer may have."""
        drop_tokens: Annotated[float, Role.AUGMENTS] = Field(0, ge=0, lt=1)
        """Hide this share of a training text's tokens from a classifier."""

    @staticmethod
    def load(config: Config, cache: Path, like: dict[str, Any] | None) -> Dataset:
        source, settings = config.data.source, reading_of(config, like)
        settings |= config.data.model_dump(include={"text_column", "max_length"})
        if not (encoder := encoder_of(config, like)):
            return load_text(source, vocab_size=config.data.vocab_size, **settings)
        data = load_encoded_text(source, encoder, cache, **settings)
        return data if like else with_baseline(data, cache)

    @classmethod
    def preview(cls, config: Config, cache: Path) -> Dataset:
        return cls.load(override(config, {"data.encoder": None}), cache, None)

    def network(self) -> nn.Module:
        return (EncodedNetwork if self.is_encoded else TextClassifier)(self.config, self.info)

    def loss(self, network: nn.Module, batch: Batch) -> dict[str, Tensor]:
        if network.training and (share := self.config.data.drop_tokens):
            tokens = batch["tokens"]
            hidden = torch.rand(tokens.shape, device=tokens.device) < share
            batch = batch | {"tokens": tokens.masked_fill(hidden & (tokens != PAD), UNKNOWN)}
        return super().loss(network, batch)

    def read_inputs(self, argument: Any) -> list[tuple[str | None, Any]]:
        """A text or, if it is the path of a file, each line of a `.txt` or row of a table."""
        if (path := file_named(argument, SUFFIXES)) is None:
            return super().read_inputs(argument)
        reading = Reading(**reading_of(self.config, self.info))
        texts, notes = texts_in(path, self.config.data.text_column, reading)
        if notes:
            say(" ".join(notes))
        return [(text, text) for text in texts]

    def predict(self, network: nn.Module, inputs: Sequence[Any]) -> list[dict[str, Any]]:
        for index, text in enumerate(inputs):
            if not isinstance(text, str) or not text.strip():
                raise DataError(f"Input {index} should be some text, and is {text!r}.")
        if self.is_encoded:
            ids, size = self.encoder.tokenize(inputs, self.info["max_length"])[0], 256
            states = (self.encoder.text_states(ids[i : i + size]) for i in range(0, len(ids), size))
            return self.predict_encoded(network, states)
        tokens, _ = encode(inputs, self.info)
        chunks = tokens.to(next(network.parameters()).device).split(self.config.train.batch_size)
        return self.answers(torch.cat([network({"tokens": chunk}) for chunk in chunks]))

    def baselines(self, data: Dataset, cache: Path) -> dict[str, dict[str, float]]:
        from sklearn.feature_extraction.text import TfidfVectorizer

        source = locate(self.config.data.source, cache)
        found = read_texts(
            source, self.config.data.text_column, Reading(**reading_of(self.config, None))
        )
        words, rows = TfidfVectorizer(analyzer=words_of, sublinear_tf=True, max_features=20_000), {}
        for name in sorted(found.splits, key=lambda name: name != "train"):
            texts = [text for _, text in found.splits[name].inputs()]
            features = words.fit_transform(texts) if name == "train" else words.transform(texts)
            rows[name] = features, truth(found.splits[name].labels, self.classes)[self.truth]
        best = Fitted.best(self.info, rows, linear_models(self.info, (10, 30, 100)))
        return self.encoded_baseline(data, cache) | {"TF-IDF with a linear model": best.metrics}

    def example(self) -> str:
        return "An example of a text."

    @classmethod
    def recognise_files(cls, source: str, files: Sequence[Path]) -> float:
        return len(tables_among(files)) + prose_evidence(files)

    @classmethod
    def autotune_defaults(cls, config: Config, cache: Path) -> Settings:
        return {"data.drop_tokens": 0} if encoder_named(config) else {}

    def encoding_seconds(self, encoded: Config, data: Dataset) -> float:
        encoder = encoder_of(encoded, None)
        assert encoder and data.train
        length = (data.train.sample(256)["tokens"] != PAD).sum(1).float().mean()
        ids = encoder.tokenize(["the " * int(PIECES * length)] * 64, encoded.data.max_length)[0]
        return seconds_for(lambda: encoder.text_states(ids))

    def profile_points(self, batch: Batch) -> tuple[Tensor, Tensor]:
        return (
            (pooled(batch), batch["length"]) if self.is_encoded else bags_of_tokens(batch["tokens"])
        )

    @classmethod
    def doctor_findings(
        cls, config: Config, history: Any, findings: list[Finding]
    ) -> list[Finding]:
        if config.data.drop_tokens or encoder_named(config):
            return findings
        return [finding.advising("overfitting", "data.drop_tokens=0.2") for finding in findings]


TASK = TextClassification
