"""Classification or regression on sequences of feature vectors, such as a frozen encoder's."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from geolip_data import Batch, Dataset
from geolip_data.sequences import SUFFIXES, check_sequence, load_sequences, pad, sequences_in
from geolip_experiments.config import Config
from geolip_experiments.tasks._estimators import Fitted, rows_of, scaled_linear_models
from geolip_experiments.tasks._shared import LabelledData, reading_of
from geolip_experiments.tasks._supervised import Supervised, linear_head
from geolip_model import build_transformer


class SequenceNetwork(nn.Module):
    """Gives logits (B, classes), or standardised values (B, 1)."""

    mean: Tensor
    std: Tensor

    def __init__(self, config: Config, info: dict[str, Any]) -> None:
        super().__init__()
        for name in ("mean", "std"):
            self.register_buffer(name, torch.tensor(info[name]), persistent=False)
        self.stem = nn.Linear(len(info["mean"]), config.model.d_model)
        self.backbone = build_transformer(config.model)
        self.head = linear_head(config, info)

    def forward(self, batch: Batch) -> Tensor:
        features, lengths = batch["features"], batch["length"][:, None]
        positions = torch.arange(features.shape[1], device=features.device)
        padding = positions >= lengths
        standard = ((features - self.mean) / self.std).masked_fill(padding[..., None], 0)
        tokens = self.stem(standard) + _sinusoids(positions, self.stem.out_features)
        outputs = self.backbone(tokens, key_padding_mask=padding)
        return self.head(outputs.masked_fill(padding[..., None], 0).sum(1) / lengths)


class Sequences(Supervised):
    """Classifies or scores sequences of feature vectors."""

    columns: ClassVar = {"features": "matrix"}
    capturable = True
    autotune_preset = "sequences"
    Data = LabelledData

    @staticmethod
    def load(config: Config, cache: Path, like: dict[str, Any] | None) -> Dataset:
        return load_sequences(config.data.source, **reading_of(config, like))

    def network(self) -> nn.Module:
        return SequenceNetwork(self.config, self.info)

    def predict(self, network: nn.Module, inputs: Sequence[Any]) -> list[dict[str, Any]]:
        width, size = len(self.info["mean"]), self.config.train.batch_size
        sequences = [check_sequence(f"input {i}", item, width) for i, item in enumerate(inputs)]
        device = next(network.parameters()).device
        batches = (pad(sequences[i : i + size]) for i in range(0, len(sequences), size))
        outputs = torch.cat([network({k: t.to(device) for k, t in b.items()}) for b in batches])
        return self.answers(outputs)

    def read_inputs(self, argument: Any) -> list[tuple[str | None, Any]]:
        if isinstance(argument, str | Path):
            return [*sequences_in(Path(argument), len(self.info["mean"]))]
        return super().read_inputs(argument)

    def baselines(self, data: Dataset, cache: Path) -> dict[str, dict[str, float]]:
        rows = rows_of(data, _means, 50_000)
        best = Fitted.best(self.info, rows, scaled_linear_models(self.info))
        return {"linear on the mean vector": best.metrics}

    def example(self) -> list[list[float]]:
        return [list(self.info["mean"]) for _ in range(2)]

    @classmethod
    def recognise_files(cls, source: str, files: Sequence[Path]) -> float:
        return sum(file.suffix.lower() in SUFFIXES for file in files)

    def profile_points(self, batch: Batch) -> tuple[Tensor, Tensor]:
        return _means(batch) / torch.tensor(self.info["std"]), batch["length"]


def _means(batch: Batch) -> Tensor:
    return batch["features"].sum(1) / batch["length"][:, None]  # the padding is zero


def _sinusoids(positions: Tensor, width: int) -> Tensor:
    """Fixed position codes (L, width), defined for lengths that training never saw."""
    rates = 10_000 ** (-torch.arange(0, width, 2, device=positions.device) / width)
    angles = positions[:, None] * rates
    return torch.stack([angles.sin(), angles.cos()], -1).flatten(1)[:, :width]


TASK = Sequences
