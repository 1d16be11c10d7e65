"""Classification or regression on sequences of feature vectors, such as a frozen encoder's."""

import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from geolip_data import Batch, DataError, Dataset
from geolip_data.core import spearman
from geolip_data.sequences import SUFFIXES, check_sequence, load_sequences, pad, sequences_in
from geolip_experiments.config import Config
from geolip_experiments.tasks import Task
from geolip_experiments.tasks._shared import accuracy_and_loss, as_floats, outputs_and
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
        self.head = nn.Linear(config.model.d_model, len(info.get("classes", ())) or 1)

    def forward(self, batch: Batch) -> Tensor:
        features, lengths = batch["features"], batch["length"][:, None]
        positions = torch.arange(features.shape[1], device=features.device)
        padding = positions >= lengths
        standard = ((features - self.mean) / self.std).masked_fill(padding[..., None], 0)
        tokens = self.stem(standard) + _sinusoids(positions, self.stem.out_features)
        outputs = self.backbone(tokens, key_padding_mask=padding)
        return self.head(outputs.masked_fill(padding[..., None], 0).sum(1) / lengths)


class Sequences(Task):
    """Classifies or scores sequences of feature vectors."""

    columns: ClassVar = {"features": "matrix"}
    capturable = True
    autotune_preset = "sequences"

    def __init__(self, config: Config, info: dict[str, Any]) -> None:
        self.classes: list[str] | None = info.get("classes")
        self._truth = "label" if self.classes else "target"
        scores = {"accuracy": True} if self.classes else {"spearman": True, "rmse": False}
        self.metrics = scores | {"loss": False}
        super().__init__(config, info)

    @staticmethod
    def load(config: Config, cache: Path, like: dict[str, Any] | None) -> Dataset:
        return load_sequences(config.data.source, like=like, **config.data.splitting)

    def network(self) -> nn.Module:
        return SequenceNetwork(self.config, self.info)

    def loss(self, network: nn.Module, batch: Batch) -> dict[str, Tensor]:
        return self._measure(network(batch).float(), batch[self._truth], self.smoothing(network))

    def score(self, network: nn.Module, batches: Iterable[Batch]) -> dict[str, float]:
        outputs, truth = outputs_and(self._truth, network, batches)
        scores = as_floats(self._measure(outputs, truth))
        if self.classes:
            return scores
        rmse = math.sqrt(scores["loss"]) * self.info["target_std"]
        return {"spearman": spearman(outputs[:, 0], truth), "rmse": rmse, **scores}

    def predict(self, network: nn.Module, inputs: Sequence[Any]) -> list[dict[str, Any]]:
        width, size = len(self.info["mean"]), self.config.train.batch_size
        sequences = [check_sequence(f"input {i}", item, width) for i, item in enumerate(inputs)]
        device = next(network.parameters()).device
        batches = (pad(sequences[i : i + size]) for i in range(0, len(sequences), size))
        outputs = torch.cat([network({k: t.to(device) for k, t in b.items()}) for b in batches])
        if overflowed := (~outputs.isfinite()).any(1).nonzero().flatten().tolist():
            raise DataError(f"input {overflowed[0]} is too far from the training data's scale.")
        if not self.classes:
            mean, std = self.info["target_mean"], self.info["target_std"]
            return [{"value": mean + std * value} for value in outputs[:, 0].tolist()]
        return self.as_labels(outputs)

    def read_inputs(self, argument: Any) -> list[tuple[str | None, Any]]:
        if isinstance(argument, str | Path):
            return [*sequences_in(Path(argument), len(self.info["mean"]))]
        return super().read_inputs(argument)

    def example(self) -> list[list[float]]:
        return [list(self.info["mean"]) for _ in range(2)]

    @classmethod
    def recognise_files(cls, source: str, files: Sequence[Path]) -> float:
        return sum(file.suffix.lower() in SUFFIXES for file in files)

    def profile_points(self, batch: Batch) -> tuple[Tensor, Tensor]:
        lengths = batch["length"]
        real = torch.arange(batch["features"].shape[1]) < lengths[:, None]
        means = (batch["features"].float() * real[..., None]).sum(1) / lengths[:, None]
        return means / torch.tensor(self.info["std"]), lengths

    def _measure(self, outputs: Tensor, truth: Tensor, smoothing: float = 0) -> dict[str, Tensor]:
        if self.classes:
            return accuracy_and_loss(outputs, truth, smoothing)
        standard = (truth.to(outputs.dtype) - self.info["target_mean"]) / self.info["target_std"]
        return {"loss": F.mse_loss(outputs[:, 0], standard)}


def _sinusoids(positions: Tensor, width: int) -> Tensor:
    """Fixed position codes (L, width), defined for lengths that training never saw."""
    rates = 10_000 ** (-torch.arange(0, width, 2, device=positions.device) / width)
    angles = positions[:, None] * rates
    return torch.stack([angles.sin(), angles.cos()], -1).flatten(1)[:, :width]


TASK = Sequences
