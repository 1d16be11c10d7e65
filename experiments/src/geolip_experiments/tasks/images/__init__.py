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
from geolip_data.encoders import encode_images
from geolip_data.images import holds_images, images_in, is_image, is_metadata
from geolip_data.sequences import SUFFIXES as ARRAY_SUFFIXES
from geolip_experiments.config import Config, Role, Settings
from geolip_experiments.tasks import Chart, Finding, load_data
from geolip_experiments.tasks._encoded import (
    EncodedNetwork,
    MaybeEncoded,
    encoder_named,
    encoder_of,
    pooled,
    seconds_for,
    with_baseline,
)
from geolip_experiments.tasks._estimators import Fitted, rows_of, scaled_linear_models
from geolip_experiments.tasks._shared import TELLING, EncoderData, LabelledData, reading_of
from geolip_experiments.tasks._supervised import linear_head
from geolip_experiments.tasks.images.patches import patches_chart
from geolip_model import ConvGeometricBackbone, ConvSVD, build_transformer

TINY = 32  # pixels, below which an encoder of photographs has little to see
PROFILE_SIDE = 32  # larger images are pooled to this
BASELINE_SIDE, BASELINE_ROWS = 16, 10_000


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


class ImageClassification(MaybeEncoded):
    """Classifies or scores images."""

    columns: ClassVar = {"image": "binary"}
    architectures = ("geometric", "plain", "conv")
    capturable = True
    autotune_preset = "images"
    autotune_encoder_preset = "images-pretrained"

    class Data(LabelledData, EncoderData):
        """How images are read and augmented."""

        shift: Annotated[int, Role.AUGMENTS] = Field(0, ge=0)
        """Shift training images at random by up to this many pixels."""
        flip: Annotated[bool, Role.AUGMENTS] = False
        """Mirror half of the training images."""
        cutout: Annotated[int, Role.AUGMENTS] = Field(0, ge=0)
        """Hide a square of this side, in pixels, at a random place in each training image."""
        image_size: Annotated[int | None, Role.PREPARES] = Field(None, ge=1, le=4096)
        """Resize images to this square. The default is their usual size."""
        classes: Literal["top", "leaves"] = "top"
        """Of nested folders, whether the outermost or the innermost are the classes."""
        stream: bool | None = None
        """Read images from disk batch by batch. The default is to if they would crowd memory."""

    @staticmethod
    def load(config: Config, cache: Path, like: dict[str, Any] | None) -> Dataset:
        encoder, data = encoder_of(config, like), _load_pixels(config, cache, like)
        if encoder is None:
            return data
        data = encode_images(data, encoder, cache)
        return data if like else with_baseline(data, cache)

    @classmethod
    def preview(cls, config: Config, cache: Path) -> Dataset:
        return _load_pixels(config, cache, None)

    def network(self) -> nn.Module:
        return (EncodedNetwork if self.is_encoded else ImageClassifier)(self.config, self.info)

    def loss(self, network: nn.Module, batch: Batch) -> dict[str, Tensor]:
        if network.training and not self.is_encoded:
            changes = self.config.data.model_dump(include={"shift", "flip", "cutout"})
            batch = batch | {"image": augment(batch["image"], **changes)}
        return super().loss(network, batch)

    def predict(self, network: nn.Module, inputs: Sequence[Any]) -> list[dict[str, Any]]:
        device, size = next(network.parameters()).device, self.config.train.batch_size
        shape, white = tuple(self.info["shape"]), self.info.get("white")
        # Decoding a batch at a time keeps a large folder out of memory.
        chunks = (
            read_images(inputs[i : i + size], shape, i, white) for i in range(0, len(inputs), size)
        )
        if self.is_encoded:
            return self.predict_encoded(network, map(self.encoder.image_states, chunks))
        logits = torch.cat([network({"image": chunk.to(device)}) for chunk in chunks])
        return self.answers(logits)

    def read_inputs(self, argument: Any) -> list[tuple[str | None, Any]]:
        if isinstance(argument, str | Path) and argument and os.path.isdir(argument):  # noqa: PTH112
            return [(str(path), path) for path in images_in(Path(argument))]
        return super().read_inputs(argument)

    def baselines(self, data: Dataset, cache: Path) -> dict[str, dict[str, float]]:
        if self.is_encoded:
            return self.encoded_baseline(data, cache)
        rows = rows_of(data, lambda batch: _shrunk(batch["image"], BASELINE_SIDE), BASELINE_ROWS)
        best = Fitted.best(self.info, rows, scaled_linear_models(self.info))
        return {"linear on the pixels": best.metrics}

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
        if self.is_encoded:
            return pooled(batch), batch["length"]
        images = batch["image"]
        return _shrunk(images, PROFILE_SIDE), torch.tensor([images.shape[-2:].numel()])

    @classmethod
    def autotune_defaults(cls, config: Config, cache: Path) -> Settings:
        """Images that the preset's size would enlarge keep their own. Tiny ones take no encoder."""
        few = config.data.model_copy(update={"image_size": None, "limit": 32, "stream": False})
        shape = load_data(config.model_copy(update={"data": few}), cache, preview=True).info[
            "shape"
        ]
        if encoder_named(config):
            return {"data.image_size": 112} | (
                {"data.encoder": None} if max(shape[1:]) < TINY else {}
            )
        return {"data.image_size": None} if max(shape[1:]) <= (config.data.image_size or 0) else {}

    def encoding_seconds(self, encoded: Config, data: Dataset) -> float:
        encoder, side = encoder_of(encoded, None), encoded.data.image_size or self.info["shape"][1]
        assert encoder
        images = torch.zeros(8, 3, side, side, dtype=torch.uint8)
        return seconds_for(lambda: encoder.image_states(images))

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
        if config.data.shift or encoder_named(config):
            return findings
        return [finding.advising("overfitting", "data.shift=1") for finding in findings]

    def report_charts(self, network: nn.Module, sample: Split) -> Iterable[Chart]:
        yield from super().report_charts(network, sample)
        if self.classes and self.config.model.architecture == "geometric" and not self.is_encoded:
            yield patches_chart(network, sample, self.classes, self.config.stem.patch)


def _load_pixels(config: Config, cache: Path, like: dict[str, Any] | None) -> Dataset:
    own = config.data.model_dump(include={"image_size", "stream", "classes"})
    return load_images(config.data.source, cache=cache, **own, **reading_of(config, like))


def _shrunk(images: Tensor, side: int) -> Tensor:
    height, width = (min(side, each) for each in images.shape[-2:])
    return F.adaptive_avg_pool2d(images.float(), (height, width)).flatten(1)


TASK = ImageClassification
