"""One network for any inputs: their stems, the backbone, and a head on what it made of each."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from geolip_data import Batch
from geolip_experiments.errors import UserError
from geolip_experiments.schema import Config
from geolip_experiments.tasks._supervised.features import FEATURES
from geolip_experiments.tasks._supervised.novelty import Novelty
from geolip_experiments.tasks._supervised.stems import STEMS, Segment
from geolip_experiments.tasks._supervised.targets import target_of
from geolip_model import ConvGeometricBackbone, build_transformer, compartment_outputs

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


class Network(Novelty):
    """With `linear` in its info, it starts as that linear model, since its head starts at zero.

    On fields alone, the transformer then learns what the linear model misses. On richer inputs
    that model makes few errors on its training rows, so the transformer trains by itself, and the
    output moves to the mean of the two.

    Of several labels, the head learns only how a row changes each one's `prior` odds. The linear
    model has those odds already, so the mean leaves them out of the head's part.

    A read-out of one text, image or sequence has no linear model, so that its anchors account for
    the whole answer. In training, it gives (compartments, B, outputs), and each part has a loss.
    """

    share: Tensor
    prior: Tensor

    def __init__(self, config: Config, info: dict[str, Any]) -> None:
        super().__init__(info)
        config, inputs = _at_encoder_width(config, info), info["inputs"]
        model, width = config.model, config.model.d_model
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
        if model.architecture != "conv":
            self.backbone = build_transformer(model)
        elif list(inputs) == ["pixels"] and self.marks is None:
            self.backbone = ConvGeometricBackbone(info["shape"][0], model, config.stem)
        else:
            raise UserError("model.architecture=conv reads the pixels of one image, and no more.")
        self.n_comp = model.n_comp if model.reads_out else None
        features = model.n_anchors if model.reads_out else width * count
        self.head = nn.Linear(features, target_of(info).outputs)
        has_linear = info.get("linear") and not reads_alone(config, info)
        self.linear = FixedLinear(info) if has_linear else None
        self.is_mean = self.linear is not None and list(inputs) != ["fields"]
        if self.linear or model.reads_out:
            nn.init.zeros_(self.head.weight)
            nn.init.zeros_(self.head.bias)
        prior = torch.tensor(info.get("label_shares", 0.5)).logit(1e-4)
        self.register_buffer("prior", prior, persistent=False)
        if self.is_mean:
            self.register_buffer("share", torch.zeros(()))

    def forward(self, batch: Batch) -> Tensor:
        segments = [segment for stem in self.stems.values() for segment in stem(batch)]
        features = self._features(segments)
        if self.n_comp and self.training:
            own = compartment_outputs(self.head, features, self.n_comp)
        else:
            own = self.head(features)
        if self.is_mean and self.training:
            self.share += (0.5 - self.share) / RAMP
        if self.linear is None or (self.is_mean and self.training):
            return own + self.prior
        linear = self.linear(batch)
        return linear.lerp(own.float(), self.share) if self.is_mean else linear + own

    def _features(self, segments: list[Segment]) -> Tensor:
        """What the head reads."""
        tokens, padding, order = (
            (*segments[0], None) if self.marks is None else self._joined(segments)
        )
        outputs = self.backbone(tokens, **{} if padding is None else {"key_padding_mask": padding})
        if self.n_comp:
            return outputs
        parts = [outputs]
        if order is not None:
            outputs = _taken(outputs, order.argsort(1))
            parts = outputs.split([each.shape[1] for each, _ in segments], 1)
        each = zip(self.owners, parts, segments, strict=True)
        return torch.cat([stem.pool(out, padding) for stem, out, (_, padding) in each], 1)

    def _joined(self, segments: list[Segment]) -> tuple[Tensor, Tensor, Tensor]:
        """The tokens of all segments, their padding, and where each came from."""
        assert self.marks is not None
        parts = [each + mark for (each, _), mark in zip(segments, self.marks, strict=True)]
        paddings = [t.new_zeros(t.shape[:2]) if p is None else p for t, p in segments]
        # All padding goes last, or a token's position would depend on the other rows of its batch.
        padding, tokens = torch.cat(paddings, 1) > 0, torch.cat(parts, 1)
        order = (padding * 2**40 + torch.arange(padding.shape[1], device=padding.device)).argsort(1)
        return _taken(tokens, order), padding.gather(1, order), order


def _taken(tokens: Tensor, order: Tensor) -> Tensor:
    return tokens.gather(1, order[..., None].expand_as(tokens))


def reads_alone(config: Config, info: dict[str, Any]) -> bool:
    """Whether the network is a read-out of one text, image or sequence."""
    return config.model.reads_out and len(info["columns"]) == 1 and "fields" not in info["inputs"]


def _at_encoder_width(config: Config, info: dict[str, Any]) -> Config:
    """The read-out alone takes an encoder's states as they are, so its tokens have their width."""
    widths = [each[0] for key, each in info.items() if key.startswith("widths")]
    if config.model.architecture != "readout" or not widths:
        return config
    return config.model_copy(update={"model": replace(config.model, d_model=max(widths))})
