"""One network for any inputs: their stems, the transformer, and a head on what it made of each."""

from collections.abc import Sequence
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
        features = [FEATURES[kind](info, kind) for kind in info["linear"]]
        self.features = nn.ModuleList(features)
        outputs, width = target_of(info).outputs, sum(each.width for each in features)
        self.register_buffer("bias", torch.zeros(outputs))
        self.register_buffer("weight", torch.zeros(outputs, width))

    def forward(self, batch: Batch) -> Tensor:
        with torch.autocast(self.bias.device.type, enabled=False):
            return torch.cat([each(batch) for each in self.features], 1) @ self.weight.T + self.bias


class Network(nn.Module):
    """With `linear` in its info, it starts as that linear model, since its head starts at zero.

    On fields alone, the transformer then learns what the linear model misses. On richer inputs
    that model makes few errors on its training rows, so the transformer trains by itself, and the
    output moves to the mean of the two.

    Of several labels, the head learns only how a row changes each one's `prior` odds. The linear
    model has those odds already, so the mean leaves them out of the head's part.
    """

    share: Tensor
    prior: Tensor
    neighbours: Tensor

    def __init__(self, config: Config, info: dict[str, Any]) -> None:
        super().__init__()
        inputs, width = info["inputs"], config.model.d_model
        encoded = inputs.get("text states", ())  # whose tokens are for the linear model alone
        stems = {}
        for kind, names in inputs.items():
            if columns := [name for name in names if kind != "tokens" or name not in encoded]:
                stems[kind] = STEMS[kind](config, info, columns)
        self.stems = nn.ModuleDict(stems)
        self.owners = [stem for stem in stems.values() for _ in stem.slots]
        count = len(self.owners)
        self.marks = nn.Parameter(0.3 * torch.randn(count, width)) if count > 1 else None
        """Tells the segments apart."""
        self.backbone: nn.Module
        if config.model.architecture != "conv":
            self.backbone = build_transformer(config.model)
        elif list(inputs) == ["pixels"] and self.marks is None:
            self.backbone = ConvGeometricBackbone(info["shape"][0], config.model, config.stem)
        else:
            raise UserError("model.architecture=conv reads the pixels of one image, and no more.")
        self.head = target_of(info).head(width * count)
        self.linear = FixedLinear(info) if info.get("linear") else None
        self.is_mean = self.linear is not None and list(inputs) != ["fields"]
        if self.linear:
            nn.init.zeros_(self.head.weight)
            nn.init.zeros_(self.head.bias)
        prior = torch.tensor(info.get("label_shares", 0.5)).logit(1e-4)
        self.register_buffer("prior", prior, persistent=False)
        if self.is_mean:
            self.register_buffer("share", torch.zeros(()))
        if "neighbours" in info:
            self.register_buffer("neighbours", torch.zeros(info["neighbours"], dtype=torch.int8))

    def forward(self, batch: Batch) -> Tensor:
        segments = [segment for stem in self.stems.values() for segment in stem(batch)]
        each = zip(self.owners, self._transformed(segments), segments, strict=True)
        own = self.head(torch.cat([stem.pool(out, padding) for stem, out, (_, padding) in each], 1))
        if self.is_mean and self.training:
            self.share += (0.5 - self.share) / RAMP
        if self.linear is None or (self.is_mean and self.training):
            return own + self.prior
        linear = self.linear(batch)
        return linear.lerp(own.float(), self.share) if self.is_mean else linear + own

    def distance(self, batch: Batch) -> Tensor:
        """1 less the cosine between a row's embedding and the nearest of the training rows'."""
        summary = next(batch[key] for key in sorted(batch) if key.startswith("summary"))
        known = F.normalize(self.neighbours.float())
        return 1 - (summary[:, -known.shape[1] :] @ known.T).amax(1)

    def _transformed(self, segments: list[Segment]) -> Sequence[Tensor]:
        if self.marks is None:
            tokens, padding = segments[0]
            masks = {} if padding is None else {"key_padding_mask": padding}
            return [self.backbone(tokens, **masks)]
        parts = [each + mark for (each, _), mark in zip(segments, self.marks, strict=True)]
        paddings = [t.new_zeros(t.shape[:2]) if p is None else p for t, p in segments]
        # All padding goes last, or a token's position would depend on the other rows of its batch.
        padding, order = torch.cat(paddings, 1).byte().sort(dim=1, stable=True)
        tokens = torch.cat(parts, 1).take_along_dim(order[..., None], 1)
        outputs = self.backbone(tokens, key_padding_mask=padding > 0)
        outputs = outputs.take_along_dim(order.argsort(1)[..., None], 1)
        return outputs.split([each.shape[1] for each in parts], 1)
