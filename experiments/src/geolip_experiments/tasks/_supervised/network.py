"""One network for any inputs: their stems, the transformer, and a head on what it made of each."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from geolip_data import Batch
from geolip_experiments.errors import UserError
from geolip_experiments.schema import Config
from geolip_experiments.tasks._supervised.features import FEATURES
from geolip_experiments.tasks._supervised.stems import STEMS, Segment
from geolip_experiments.tasks._supervised.targets import target_of
from geolip_model import ConvGeometricBackbone, build_transformer

RAMP = 50  # steps over which the transformer gains most of its share


class FixedLinear(nn.Module):
    """A linear model of some inputs' features. Training leaves it as `Dataset.start` sets it."""

    weight: Tensor
    bias: Tensor

    def __init__(self, info: dict[str, Any]) -> None:
        super().__init__()
        self.features: Any = nn.ModuleList(FEATURES[kind](info, kind) for kind in info["linear"])
        self.register_buffer("bias", torch.zeros(target_of(info).outputs))
        self.register_buffer(
            "weight", torch.zeros(len(self.bias), sum(f.width for f in self.features))
        )

    def forward(self, batch: Batch) -> Tensor:
        with torch.autocast(self.bias.device.type, enabled=False):
            return torch.cat([each(batch) for each in self.features], 1) @ self.weight.T + self.bias


class Network(nn.Module):
    """With `linear` in its info, it starts as that linear model, since its head starts at zero.

    On fields alone, the transformer then learns what the linear model misses. On richer inputs
    that model makes few errors on its training rows, so the transformer trains by itself, and the
    output moves to the mean of the two.
    """

    share: Tensor
    neighbours: Tensor

    def __init__(self, config: Config, info: dict[str, Any]) -> None:
        super().__init__()
        inputs, width = info["inputs"], config.model.d_model
        encoded = inputs.get("text states", ())  # whose tokens are for the linear model alone
        columns = {
            k: [c for c in each if k != "tokens" or c not in encoded] for k, each in inputs.items()
        }
        self.stems: Any = nn.ModuleDict(
            {k: STEMS[k](config, info, each) for k, each in columns.items() if each}
        )
        self.owners = [stem for stem in self.stems.values() for _ in stem.slots]
        self.marks = (
            nn.Parameter(0.3 * torch.randn(len(self.owners), width)) if self.owners[1:] else None
        )
        """Tells the segments apart."""
        self.backbone: nn.Module
        if config.model.architecture != "conv":
            self.backbone = build_transformer(config.model)
        elif list(inputs) == ["pixels"] and self.marks is None:
            self.backbone = ConvGeometricBackbone(info["shape"][0], config.model, config.stem)
        else:
            raise UserError("model.architecture=conv reads the pixels of one image, and no more.")
        self.head = target_of(info).head(width * len(self.owners))
        self.linear = FixedLinear(info) if info.get("linear") else None
        self.is_mean = self.linear is not None and list(inputs) != ["fields"]
        if self.linear:
            nn.init.zeros_(self.head.weight)
            nn.init.zeros_(self.head.bias)
        if self.is_mean:
            self.register_buffer("share", torch.zeros(()))
        if "neighbours" in info:
            self.register_buffer("neighbours", torch.zeros(info["neighbours"], dtype=torch.int8))

    def forward(self, batch: Batch) -> Tensor:
        segments = [segment for stem in self.stems.values() for segment in stem(batch)]
        each = zip(self.owners, self._transformed(segments), segments, strict=True)
        own = self.head(
            torch.cat([stem.pool(outputs, padding) for stem, outputs, (_, padding) in each], 1)
        )
        if self.is_mean and self.training:
            self.share += (0.5 - self.share) / RAMP
        if self.linear is None or (self.is_mean and self.training):
            return own
        return (
            self.linear(batch).lerp(own.float(), self.share)
            if self.is_mean
            else self.linear(batch) + own
        )

    def distance(self, batch: Batch) -> Tensor:
        """1 less the cosine between a row's embedding and the nearest of the training rows'."""
        summary = next(batch[key] for key in sorted(batch) if key.startswith("summary"))
        return 1 - (
            summary[:, -self.neighbours.shape[1] :] @ F.normalize(self.neighbours.float()).T
        ).amax(1)

    def _transformed(self, segments: list[Segment]) -> tuple[Tensor, ...]:
        if self.marks is None:
            tokens, padding = segments[0]
            return (
                self.backbone(tokens)
                if padding is None
                else self.backbone(tokens, key_padding_mask=padding),
            )
        tokens = torch.cat(
            [each + mark for (each, _), mark in zip(segments, self.marks, strict=True)], 1
        )
        padding = torch.cat(
            [t.new_zeros(t.shape[:2], dtype=torch.bool) if p is None else p for t, p in segments], 1
        )
        # All padding goes last, or a token's position would depend on the other rows of its batch.
        padding, order = padding.byte().sort(dim=1, stable=True)
        outputs = self.backbone(
            tokens.take_along_dim(order[..., None], 1), key_padding_mask=padding > 0
        )
        outputs = outputs.take_along_dim(order.argsort(1)[..., None], 1)
        return outputs.split([each.shape[1] for each, _ in segments], 1)
