"""What a linear model reads of each kind of input."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from geolip_data import Batch
from geolip_data.inputs import BINS, slots

SIDE = 16  # pixels, to which images are pooled
FAR = 8  # standard deviations, past which all finite numbers are alike


class Features(nn.Module):
    """From a batch to (B, `width`): each column's features and, for a pair, how the two differ."""

    def __init__(self, info: dict[str, Any], kind: str) -> None:
        super().__init__()
        self.info, self.slots = info, [slots(info)[name] for name in info["inputs"][kind]]
        self.is_pair = len(self.slots) == 2 and kind != "vectors"
        widths = [self.width_of(slot) for slot in self.slots]
        self.width = sum(widths) + self.is_pair * (2 * widths[0] + 1)

    def forward(self, batch: Batch) -> Tensor:
        parts = [self.column(batch, slot) for slot in self.slots]
        return torch.cat([*parts, *self.compared(*parts)] if self.is_pair else parts, 1)

    def compared(self, a: Tensor, b: Tensor) -> list[Tensor]:
        a, b = F.normalize(a), F.normalize(b)
        return [(a - b).abs(), F.normalize(a * b), 4 * (a * b).sum(1, keepdim=True)]

    def width_of(self, slot: str) -> int:
        raise NotImplementedError

    def column(self, batch: Batch, slot: str) -> Tensor:
        raise NotImplementedError


class Words(Features):
    """TF-IDF of the tokens."""

    rarity: Tensor

    def __init__(self, info: dict[str, Any], kind: str) -> None:
        super().__init__(info, kind)
        texts, *having = info["texts_with"]
        rarity = [0, *(1 + np.log((1 + texts) / (1 + np.array(having))))]  # id 0 pads
        self.register_buffer("rarity", torch.tensor(rarity, dtype=torch.float32), persistent=False)

    def width_of(self, slot: str) -> int:
        return len(self.info["vocabulary"])

    def compared(self, a: Tensor, b: Tensor) -> list[Tensor]:
        """By which words the two share, however common those are."""
        return super().compared(a.sign(), b.sign())

    def column(self, batch: Batch, slot: str) -> Tensor:
        ids = batch[f"tokens{slot}"].long()
        counts = self.rarity.new_zeros(ids.shape[0], len(self.rarity))
        counts = counts.scatter_add(1, ids, (ids > 0).float())
        return F.normalize((counts.clamp(min=1).log() + (counts > 0)) * self.rarity)


class Summary(Features):
    def width_of(self, slot: str) -> int:
        return self.info[f"widths{slot}"][1]

    def column(self, batch: Batch, slot: str) -> Tensor:
        return batch[f"summary{slot}"]


class Thumbnail(Features):
    def width_of(self, slot: str) -> int:
        channels, height, width = self.info["shape"]
        return channels * min(SIDE, height) * min(SIDE, width)

    def column(self, batch: Batch, slot: str) -> Tensor:
        height, width = (min(SIDE, side) for side in self.info["shape"][1:])
        return F.adaptive_avg_pool2d(batch[f"image{slot}"] / 255, (height, width)).flatten(1)


class MeanVector(Features):
    def __init__(self, info: dict[str, Any], kind: str) -> None:
        super().__init__(info, kind)
        for number, slot in enumerate(self.slots):
            self.register_buffer(f"std{number}", torch.tensor(info[f"std{slot}"]), persistent=False)

    def width_of(self, slot: str) -> int:
        return len(self.info[f"std{slot}"])

    def column(self, batch: Batch, slot: str) -> Tensor:
        mean = batch[f"features{slot}"].sum(1) / batch[f"length{slot}"][:, None]  # padding is zero
        return mean / self.get_buffer(f"std{self.slots.index(slot)}")


class FieldFeatures(nn.Module):
    """Standard scores, and a one for each gap and category."""

    mean: Tensor
    std: Tensor
    edges: Tensor
    starts: Tensor

    def __init__(self, info: dict[str, Any], kind: str = "fields") -> None:
        super().__init__()
        numeric = [each for each in info["features"] if "mean" in each]
        sizes = [2] * len(numeric)  # a number is there or not
        sizes += [1 + len(each["categories"]) for each in info["features"] if "mean" not in each]
        buffers = {key: torch.tensor([float(f[key]) for f in numeric]) for key in ("mean", "std")}
        buffers["edges"] = torch.tensor([each["edges"] for each in numeric]).view(-1, BINS + 1)
        buffers["starts"] = torch.tensor(np.cumsum([0, *sizes[:-1]]).tolist())
        for name, tensor in buffers.items():
            self.register_buffer(name, tensor, persistent=False)
        self.codes, self.width = sum(sizes), len(numeric) + sum(sizes)

    def forward(self, batch: Batch) -> Tensor:
        numbers = batch["numbers"]
        scores = ((numbers - self.mean) / self.std).nan_to_num(0).clamp(-FAR, FAR)
        scores = scores.where(~numbers.isinf(), scores * (1 + 1 / FAR))
        ones = scores.new_zeros(scores.shape[0], self.codes).scatter(1, self.numbered(batch), 1.0)
        return torch.cat([scores, ones], 1)

    def filled(self, batch: Batch) -> Tensor:
        """(B, numbers, bins): how far each number fills each of its bins."""
        return ((batch["numbers"][..., None] - self.edges[:, :-1]) / self.edges.diff()).clamp(0, 1)

    def numbered(self, batch: Batch) -> Tensor:
        return torch.cat([batch["numbers"].isnan().long(), batch["categories"]], 1) + self.starts


FEATURES: dict[str, Any] = {
    "pixels": Thumbnail,
    "image states": Summary,
    "tokens": Words,
    "text states": Summary,
    "vectors": MeanVector,
    "fields": FieldFeatures,
}
