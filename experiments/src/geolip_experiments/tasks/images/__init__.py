"""Images: ConvSVD tokens, the transformer, and a linear head on the class token."""

import io
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from geolip_data import (
    BUILT_IN,
    Batch,
    Dataset,
    Split,
    augment,
    load_images,
    normalize,
    read_images,
)
from geolip_data.images import holds_images, images_in, is_image, is_metadata
from geolip_data.sequences import SUFFIXES as ARRAY_SUFFIXES
from geolip_experiments.config import Config, Role, Settings
from geolip_experiments.tasks import Chart, Finding, load_data
from geolip_experiments.tasks._shared import TELLING, LabelledData, reading_of
from geolip_experiments.tasks._supervised import Supervised, linear_head
from geolip_experiments.tasks.images.patches import patches_chart
from geolip_model import ConvGeometricBackbone, ConvSVD, build_transformer

PROFILE_SIDE = 32  # larger images are pooled to this


class ImageClassifier(nn.Module):
    """From uint8 images to logits."""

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
        self.head = linear_head(config, info)

    def forward(self, batch: Batch) -> Tensor:
        images = normalize(batch["image"], self.mean, self.std)
        if self.stem is None:
            return self.head(self.backbone(images))
        return self.head(self.backbone(self.stem(images))[:, 0])


class ImageClassification(Supervised):
    """Classifies or scores images."""

    columns: ClassVar = {"image": "binary"}
    architectures = ("geometric", "plain", "conv")
    capturable = True
    autotune_preset = "images"

    class Data(LabelledData):
        """How images are read and augmented."""

        shift: Annotated[int, Role.AUGMENTS] = Field(0, ge=0)
        """Shift training images at random by up to this many pixels."""
        flip: Annotated[bool, Role.AUGMENTS] = False
        """Mirror half of the training images."""
        cutout: Annotated[int, Role.AUGMENTS] = Field(0, ge=0)
        """Hide a square of this side, in pixels, at a random place in each training image."""
        image_size: int | None = Field(None, ge=1, le=4096)
        """Resize images to this square. The default is their usual size."""
        classes: Literal["top", "leaves"] = "top"
        """Of nested folders, whether the outermost or the innermost are the classes."""
        stream: bool | None = None
        """Read images from disk batch by batch. The default is to if they would crowd memory."""

    @staticmethod
    def load(config: Config, cache: Path, like: dict[str, Any] | None) -> Dataset:
        own = config.data.model_dump(include={"image_size", "stream", "classes"})
        return load_images(config.data.source, cache=cache, **own, **reading_of(config, like))

    def network(self) -> nn.Module:
        return ImageClassifier(self.config, self.info)

    def loss(self, network: nn.Module, batch: Batch) -> dict[str, Tensor]:
        images, data = batch["image"], self.config.data
        if network.training:
            images = augment(images, shift=data.shift, flip=data.flip, cutout=data.cutout)
        return super().loss(network, batch | {"image": images})

    def predict(self, network: nn.Module, inputs: Sequence[Any]) -> list[dict[str, Any]]:
        device, size = next(network.parameters()).device, self.config.train.batch_size
        shape, white = tuple(self.info["shape"]), self.info.get("white")
        # Decoding a batch at a time keeps a large folder out of memory.
        chunks = (
            read_images(inputs[i : i + size], shape, i, white) for i in range(0, len(inputs), size)
        )
        logits = torch.cat([network({"image": chunk.to(device)}) for chunk in chunks])
        return self.answers(logits)

    def read_inputs(self, argument: Any) -> list[tuple[str | None, Any]]:
        if isinstance(argument, str | Path) and argument and os.path.isdir(argument):  # noqa: PTH112
            return [(str(path), path) for path in images_in(Path(argument))]
        return super().read_inputs(argument)

    def example(self) -> bytes:
        from PIL import Image

        _, height, width = self.info["shape"]
        Image.new("L", (width, height)).save(file := io.BytesIO(), "PNG")
        return file.getvalue()

    @classmethod
    def recognise_files(cls, source: str, files: Sequence[Path]) -> float:
        packed = [file for file in files if file.suffix.lower() in (".parquet", *ARRAY_SUFFIXES)]
        if source in BUILT_IN or (packed and holds_images(packed[0])):
            return TELLING * max(1, len(packed))
        images = sum(is_image(file.name) for file in files)
        return images * (TELLING if any(is_metadata(file.name) for file in files) else 1)

    def profile_points(self, batch: Batch) -> tuple[Tensor, Tensor]:
        size = batch["image"].shape[-2:]
        height, width = (min(PROFILE_SIDE, side) for side in size)
        pooled = F.adaptive_avg_pool2d(batch["image"].float(), (height, width))
        return pooled.flatten(1), torch.tensor([size.numel()])

    @classmethod
    def autotune_defaults(cls, config: Config, cache: Path) -> Settings:
        """Images that the preset's size would enlarge keep their own."""
        few = config.data.model_copy(update={"image_size": None, "limit": 32, "stream": False})
        shape = load_data(config.model_copy(update={"data": few}), cache).info["shape"]
        return {"data.image_size": None} if max(shape[1:]) <= (config.data.image_size or 0) else {}

    def autotune_size(self, width: int) -> Settings:
        patches = 8 if width >= 128 else 4  # along a side
        return {
            "stem.width": min(64, width // 2),
            "stem.rank": min(16, width // 8),
            "stem.patch": max(4, -(-max(self.info["shape"][1:]) // patches)),
        }

    def autotune_reasons(self) -> dict[str, str]:
        _, height, width = self.info["shape"]
        return {"images": f"{height}x{width}: a plain default, which data.image_size changes"}

    @classmethod
    def doctor_findings(
        cls, config: Config, history: Any, findings: list[Finding]
    ) -> list[Finding]:
        if config.data.shift:
            return findings
        return [finding.advising("overfitting", "data.shift=1") for finding in findings]

    def report_charts(self, network: nn.Module, sample: Split) -> Iterable[Chart]:
        yield from super().report_charts(network, sample)
        if self.classes and self.config.model.architecture == "geometric":
            yield patches_chart(network, sample, self.classes, self.config.stem.patch)


TASK = ImageClassification
