"""From each kind of input to the backbone's tokens."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from geolip_data import Batch, augment, normalize
from geolip_data.encoders import TopLayers
from geolip_data.inputs import BINS, PAD, UNKNOWN, slots
from geolip_experiments.schema import Config
from geolip_experiments.tasks._supervised.features import FieldFeatures
from geolip_experiments.tasks._tokens import TokenEmbedding
from geolip_model import ConvSVD

Segment = tuple[Tensor, Tensor | None]  # tokens (B, L, width), and which of them are padding


class Stem(nn.Module):
    """Gives a segment for each of its `slots`."""

    def __init__(self, config: Config, info: dict[str, Any], columns: list[str]) -> None:
        super().__init__()
        self.slots, self.settings = [slots(info).get(name, "") for name in columns], config.data
        self.columns = columns

    def forward(self, batch: Batch) -> list[Segment]:
        return [self.segment(batch, slot) for slot in self.slots]

    def segment(self, batch: Batch, slot: str) -> Segment:
        raise NotImplementedError

    def pool(self, outputs: Tensor, padding: Tensor | None) -> Tensor:
        """What the head reads of one segment."""
        if padding is None:
            return outputs.mean(1)
        return outputs.masked_fill(padding[..., None], 0).sum(1) / (~padding).sum(1, keepdim=True)

    def augmented(self, batch: Batch) -> Batch:
        return {}


class PixelStem(Stem):
    """The card's ConvSVD tokens, of which the head reads the class token."""

    mean: Tensor
    std: Tensor

    def __init__(self, config: Config, info: dict[str, Any], columns: list[str]) -> None:
        super().__init__(config, info, columns)
        for name in ("mean", "std"):
            self.register_buffer(name, torch.tensor(info[name]).view(-1, 1, 1), persistent=False)
        self.conv: nn.Module = nn.Identity()  # a convolutional backbone reads the pixels itself
        if config.model.architecture != "conv":
            self.conv = ConvSVD(tuple(info["shape"]), config.model.d_model, config.stem)
        self.has_class_token = config.model.architecture != "readout"  # no layer would fill it

    def segment(self, batch: Batch, slot: str) -> Segment:
        tokens = self.conv(normalize(batch[f"image{slot}"], self.mean, self.std))
        return tokens if self.has_class_token else tokens[:, 1:], None

    def pool(self, outputs: Tensor, padding: Tensor | None) -> Tensor:
        return outputs if outputs.ndim == 2 else outputs[:, 0]

    def augmented(self, batch: Batch) -> Batch:
        changes = self.settings.model_dump(include={"shift", "flip", "cutout"})
        return {f"image{slot}": augment(batch[f"image{slot}"], **changes) for slot in self.slots}


class TokenStem(Stem):
    """In a text that is longer than `max_length`, neighbouring tokens share a position."""

    def __init__(self, config: Config, info: dict[str, Any], columns: list[str]) -> None:
        super().__init__(config, info, columns)
        self.embed, self.length = TokenEmbedding(config.model, info), info["max_length"]

    def segment(self, batch: Batch, slot: str) -> Segment:
        real = (ids := batch[f"tokens{slot}"]) != PAD
        if torch.compiler.is_exporting():  # one graph for texts of all lengths
            places = (
                torch.arange(ids.shape[1]) * self.length // real.sum(1, True).clamp(self.length)
            )
            counted = F.pad(self.embed.tokens(ids), (0, 1), value=1) * real[..., None]
            places = (places * real)[..., None].expand_as(counted)
            sums = torch.zeros_like(counted).scatter_add(1, places, counted)[:, : self.length]
            return self.embed.placed(sums[..., :-1] / sums[..., -1:].clamp(1)), sums[..., -1] == 0
        if ids.shape[1] <= self.length:
            return self.embed(ids), ~real
        rows, places = real.nonzero().T
        places = places * self.length // real.sum(1).clamp(min=self.length)[rows]
        sizes = (rows * self.length + places).bincount(minlength=len(ids) * self.length)
        means = F.embedding_bag(ids[real].long(), self.embed.tokens.weight, sizes.cumsum(0) - sizes)
        tokens = self.embed.placed(means.view(len(ids), self.length, -1))
        return tokens, sizes.view(len(ids), -1) == 0

    def augmented(self, batch: Batch) -> Batch:
        changed = {}
        for key in (f"tokens{slot}" for slot in self.slots if self.settings.drop_tokens):
            ids = batch[key]
            hidden = torch.rand(ids.shape, device=ids.device) < self.settings.drop_tokens
            changed[key] = ids.masked_fill(hidden & (ids != PAD), UNKNOWN)
        return changed


class StateStem(Stem):
    def __init__(self, config: Config, info: dict[str, Any], columns: list[str]) -> None:
        super().__init__(config, info, columns)
        width = info[f"widths{self.slots[0]}"][0]
        self.top = TopLayers(info["encoder_top"]) if "encoder_top" in info else None
        self.project: nn.Module = nn.Identity()
        if config.model.architecture != "readout" or width != config.model.d_model:
            linear = nn.Linear(width, config.model.d_model)
            self.project = nn.Sequential(nn.LayerNorm(width), linear)

    def segment(self, batch: Batch, slot: str) -> Segment:
        states = batch[f"states{slot}"].float()
        padding = _past(states, batch[f"length{slot}"])
        if self.top:
            states = F.layer_norm(self.top(states, padding), states.shape[-1:])
        return self.project(states), padding


class VectorStem(Stem):
    """Its position codes are fixed, so they are defined for lengths that training never saw."""

    def __init__(self, config: Config, info: dict[str, Any], columns: list[str]) -> None:
        super().__init__(config, info, columns)
        self.project = nn.ModuleList()
        for number, slot in enumerate(self.slots):
            scale = torch.tensor([info[f"mean{slot}"], info[f"std{slot}"]])
            self.project.append(nn.Linear(scale.shape[1], config.model.d_model))
            self.register_buffer(f"scale{number}", scale, persistent=False)

    def segment(self, batch: Batch, slot: str) -> Segment:
        features, number = batch[f"features{slot}"], self.slots.index(slot)
        padding = _past(features, batch[f"length{slot}"])
        mean, std = self.get_buffer(f"scale{number}")
        tokens = self.project[number](((features - mean) / std).masked_fill(padding[..., None], 0))
        _, length, width = tokens.shape
        rates = 10_000 ** (-torch.arange(0, width, 2, device=tokens.device) / width)
        angles = torch.arange(length, device=tokens.device)[:, None] * rates
        return tokens + torch.stack([angles.sin(), angles.cos()], -1).flatten(1)[:, :width], padding


class FieldStem(Stem):
    """A token for each feature. A number's adds up a vector for each of its bins, as far as the
    number fills that bin."""

    def __init__(self, config: Config, info: dict[str, Any], columns: list[str]) -> None:
        super().__init__(config, info, columns[:1])
        self.features, width = FieldFeatures(info), config.model.d_model
        self.bins = nn.Parameter(0.1 * torch.randn(len(self.features.mean), BINS, width))
        self.codes = nn.Embedding(self.features.codes, width)
        nn.init.normal_(self.codes.weight, std=0.3)

    def segment(self, batch: Batch, slot: str) -> Segment:
        filled = self.features.filled(batch)
        numbers = torch.einsum("bnk,nkd->bnd", (filled - 0.5).nan_to_num(0), self.bins)
        tokens = self.codes(self.features.numbered(batch))
        return tokens + F.pad(numbers, (0, 0, 0, tokens.shape[1] - numbers.shape[1])), None


def _past(rows: Tensor, lengths: Tensor) -> Tensor:
    return torch.arange(rows.shape[1], device=rows.device) >= lengths[:, None]


STEMS: dict[str, type[Stem]] = {
    "pixels": PixelStem,
    "image states": StateStem,
    "tokens": TokenStem,
    "text states": StateStem,
    "vectors": VectorStem,
    "fields": FieldStem,
}
