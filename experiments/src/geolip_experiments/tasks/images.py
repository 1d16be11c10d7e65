"""Image classification: ConvSVD tokens, the transformer, and a linear head on the class token."""

import io
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from geolip_data import Batch, Dataset, augment, load_images, normalize, read_images
from geolip_data.images import images_in
from geolip_experiments.config import Config
from geolip_experiments.tasks import Task
from geolip_model import ConvGeometricBackbone, ConvSVD, build_transformer


class ImageClassifier(nn.Module):
    mean: Tensor
    std: Tensor

    def __init__(self, config: Config, info: dict[str, Any]) -> None:
        super().__init__()
        for name in ("mean", "std"):
            self.register_buffer(name, torch.tensor(info[name]).view(-1, 1, 1), persistent=False)
        self.stem: nn.Module | None = None
        self.backbone: nn.Module
        if config.model.architecture == "conv":
            self.backbone = ConvGeometricBackbone(info["shape"][0], config.model, config.stem)
        else:
            self.stem = ConvSVD(tuple(info["shape"]), config.model.d_model, config.stem)
            self.backbone = build_transformer(config.model)
        self.head = nn.Linear(config.model.d_model, len(info["classes"]))

    def forward(self, batch: Batch) -> Tensor:
        images = normalize(batch["image"], self.mean, self.std)
        if self.stem is None:
            return self.head(self.backbone(images))
        return self.head(self.backbone(self.stem(images))[:, 0])


class ImageClassification(Task):
    metrics = MappingProxyType({"accuracy": True, "loss": False})
    columns: ClassVar = {"image": "binary"}

    @staticmethod
    def load(config: Config, cache: Path, like: dict[str, Any] | None) -> Dataset:
        data = config.data
        return load_images(
            data.source,
            cache=cache,
            val_fraction=data.val_fraction,
            test_fraction=data.test_fraction,
            split_seed=data.split_seed,
            limit=data.limit,
            image_size=data.image_size,
            stream=data.stream,
            like=like,
        )

    def network(self) -> nn.Module:
        return ImageClassifier(self.config, self.info)

    def loss(self, network: nn.Module, batch: Batch) -> dict[str, Tensor]:
        images, data = batch["image"], self.config.data
        if network.training:
            images = augment(images, shift=data.shift, flip=data.flip, cutout=data.cutout)
        return _measure(network({"image": images}), batch["label"], self.smoothing(network))

    def score(self, network: nn.Module, batches: Iterable[Batch]) -> dict[str, float]:
        logits, labels = zip(*((network(batch), batch["label"]) for batch in batches), strict=True)
        measured = _measure(torch.cat(logits).cpu().double(), torch.cat(labels).cpu())
        return {name: value.item() for name, value in measured.items()}

    def predict(self, network: nn.Module, inputs: Sequence[Any]) -> list[dict[str, Any]]:
        device, size = next(network.parameters()).device, self.config.train.batch_size
        shape = tuple(self.info["shape"])
        # Decoding a batch at a time keeps a large folder out of memory.
        chunks = (read_images(inputs[i : i + size], shape, i) for i in range(0, len(inputs), size))
        logits = torch.cat([network({"image": chunk.to(device)}) for chunk in chunks])
        return self.as_labels(logits)

    def read_inputs(self, argument: Any) -> list[tuple[str | None, Any]]:
        if isinstance(argument, str | Path) and argument and os.path.isdir(argument):  # noqa: PTH112
            return [(str(path), path) for path in images_in(Path(argument))]
        return super().read_inputs(argument)

    def example(self) -> bytes:
        from PIL import Image

        _, height, width = self.info["shape"]
        Image.new("L", (width, height)).save(file := io.BytesIO(), "PNG")
        return file.getvalue()


def _measure(logits: Tensor, labels: Tensor, smoothing: float = 0) -> dict[str, Tensor]:
    correct = (logits.argmax(-1) == labels).to(torch.promote_types(logits.dtype, torch.float32))
    loss = F.cross_entropy(logits, labels, label_smoothing=smoothing)
    return {"accuracy": correct.mean(), "loss": loss}


TASK = ImageClassification
