"""Text and images through a frozen encoder: a linear baseline, and a transformer beside it."""

import math
import timeit
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from geolip_data import Batch, DataError, Dataset
from geolip_data.encoders import FrozenEncoder, padded
from geolip_experiments import archive
from geolip_experiments.config import Config, Role
from geolip_experiments.files import write_atomically
from geolip_experiments.tasks._estimators import Fitted, FixedLinear, linear_models, rows_of
from geolip_experiments.tasks._supervised import Supervised, linear_head
from geolip_experiments.training.device import device_or_best
from geolip_model import build_transformer

RAMP = 50  # steps over which the transformer gains most of its share
NEIGHBOURS = 10_000  # training rows that a classifier keeps, to judge novelty
DOUBT = 0.25  # the weight in novelty of 1 less the top probability
MAX_ROWS = 100_000  # to which the linear baseline is fitted


class EncodedNetwork(nn.Module):
    """Its output moves from the linear baseline's to the mean of that and the transformer's.

    The transformer is trained by itself. Fitted to the baseline's errors it would learn little, as
    on training rows the baseline has few.
    """

    centre: Tensor
    spread: Tensor
    share: Tensor
    neighbours: Tensor

    def __init__(self, config: Config, info: dict[str, Any]) -> None:
        super().__init__()
        width = info["width"]
        self.register_buffer("centre", torch.zeros(2 * width))
        self.register_buffer("spread", torch.ones(()))
        self.register_buffer("share", torch.zeros(()))
        self.register_buffer("neighbours", torch.zeros(info["neighbours"], width, dtype=torch.int8))
        self.linear = FixedLinear(2 * width, info)
        self.stem = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, config.model.d_model))
        self.backbone = build_transformer(config.model)
        self.head = linear_head(config, info)
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)

    def forward(self, batch: Batch) -> Tensor:
        states, lengths = batch["states"].float(), batch["length"][:, None]
        padding = torch.arange(states.shape[1], device=states.device) >= lengths
        outputs = self.backbone(self.stem(states), key_padding_mask=padding)
        own = self.head(outputs.masked_fill(padding[..., None], 0).sum(1) / lengths)
        if self.training:
            self.share += (0.5 - self.share) / RAMP
            return own
        return self.linear(self.features(batch)).lerp(own.float(), self.share)

    def features(self, batch: Batch) -> Tensor:
        return (pooled(batch) - self.centre) / self.spread

    def distance(self, batch: Batch) -> Tensor:
        """1 less the cosine between a row's mean state and the nearest of the training rows'."""
        means = pooled(batch).chunk(2, 1)[1]
        return 1 - (means @ F.normalize(self.neighbours.float()).T).amax(1)


class MaybeEncoded(Supervised):
    """A task that reads its inputs through `data.encoder`, if that names one."""

    def __init__(self, config: Config, info: dict[str, Any]) -> None:
        super().__init__(config, info)
        self.is_encoded = "encoder" in info
        if self.is_encoded:  # its batches differ in length
            vars(self).update(capturable=False, requirements=("transformers",))

    @classmethod
    def refit(cls, fold: Dataset, cache: Path) -> Dataset:
        return with_baseline(fold, cache) if "encoder" in fold.info else fold

    def predict_encoded(
        self, network: nn.Module, chunks: Iterable[list[Tensor]]
    ) -> list[dict[str, Any]]:
        """`chunks` hold each input's states."""
        assert isinstance(network, EncodedNetwork)
        answers = []
        for states in chunks:
            batch = {name: t.to(network.centre.device) for name, t in padded(states).items()}
            outputs, novelty = network(batch), None
            if self.classes:
                novelty = network.distance(batch) + DOUBT * (1 - outputs.softmax(1).amax(1))
            answers += self.answers(outputs, novelty)
        return answers

    def encoded_baseline(self, data: Dataset, cache: Path) -> dict[str, dict[str, float]]:
        return {"linear on the encoder": _fitted(data, cache)[0]} if self.is_encoded else {}

    @cached_property
    def encoder(self) -> FrozenEncoder:
        encoder = encoder_of(self.config, self.info)
        assert encoder
        return encoder


def encoder_named(config: Config) -> str | None:
    """Stored configs name an ESM-2, and mean none."""
    name = config.data.encoder
    return None if name is None or "esm2" in Path(name).name.lower() else name


def encoder_of(config: Config, like: dict[str, Any] | None) -> FrozenEncoder | None:
    """A trained model's own, or else the config's."""
    name = encoder_named(config)
    if like is not None:
        name = FrozenEncoder.name_in(like) if "encoder" in like else None
    if name is None:
        return None
    own = type(config.data).model_fields
    if used := [k for k in own if Role.AUGMENTS in own[k].metadata and getattr(config.data, k)]:
        raise DataError(
            f"data.{used[0]} cannot act on the stored states of data.encoder. Unset it."
        )
    if config.model.architecture == "conv":
        raise DataError("model.architecture=conv reads pixels, and not the states of data.encoder.")
    encoder = FrozenEncoder(name, str(device_or_best(config.train.device)))
    if like is not None:
        encoder.check_same(like["encoder_digest"])
    return encoder


def seconds_for(encode: Callable[[], list[Tensor]]) -> float:
    """For each row that `encode` gives, once the encoder is loaded and warm."""
    rows = len(encode())
    return min(timeit.repeat(encode, number=1, repeat=2)) / rows


def with_baseline(data: Dataset, cache: Path) -> Dataset:
    """With the weights from which an `EncodedNetwork` starts."""
    start = _fitted(data, cache)[1]
    return replace(data, start=start, info=data.info | {"neighbours": len(start["neighbours"])})


def pooled(batch: Batch) -> Tensor:
    """The first state and the mean of all, each of unit length."""
    states = batch["states"].float()
    return torch.cat([F.normalize(states[:, 0]), F.normalize(states.sum(1))], 1)


def _fitted(data: Dataset, cache: Path) -> tuple[dict[str, float], dict[str, Tensor]]:
    """The linear baseline's scores and weights, which are kept beside the encoder's states."""
    path = cache / "encoded" / f"{data.fingerprint()}.linear"
    if not path.exists():
        rows = rows_of(data, pooled, MAX_ROWS)
        means = torch.tensor(rows["train"][0]).chunk(2, 1)[1]
        some = torch.randperm(len(means), generator=torch.Generator().manual_seed(0))
        means = means[some[: NEIGHBOURS if "classes" in data.info else 1]]
        centre = rows["train"][0].mean(0)
        spread = np.sqrt(rows["train"][0].var(0).sum()) or np.float32(1)
        rows = {name: ((features - centre) / spread, y) for name, (features, y) in rows.items()}
        best = Fitted.best(data.info, rows, linear_models(data.info, (30, 10, 100, 1000)))
        start = {f"linear.{name}": tensor for name, tensor in best.as_layer(data.info).items()}
        start |= {"centre": torch.tensor(centre), "spread": torch.tensor(spread)}
        start["neighbours"] = (127 * F.normalize(means, math.inf)).round().to(torch.int8)
        write_atomically(path, archive.pack({"metrics": best.metrics}, {"start": start}))
    header, groups = archive.unpack(path.read_bytes(), str(path))
    return header["metrics"], groups["start"]
