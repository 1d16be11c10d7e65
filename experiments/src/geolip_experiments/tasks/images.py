"""Images, from class folders, tables, arrays and the built-in sets."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import ClassVar

from geolip_data import BUILT_IN
from geolip_data.core import is_image
from geolip_data.loading import load
from geolip_experiments.schema import Config, Settings
from geolip_experiments.tasks import as_user_error, locate
from geolip_experiments.tasks._shared import TELLING
from geolip_experiments.tasks._supervised import Supervised

TINY = 32  # pixels, below which an encoder of photographs has little to see


class ImageClassification(Supervised):
    """Classifies or scores images."""

    kind = autotune_preset = "images"
    encoder_preset = "images-pretrained"
    encoders: ClassVar = {"facebook/dinov2-base": 3.5}

    @classmethod
    def recognise_files(cls, source: str, files: Sequence[Path]) -> float:
        listed = source in BUILT_IN or super().recognise_files(source, files)
        return TELLING * listed + sum(is_image(file.name) for file in files)

    @classmethod
    def autotune_defaults(cls, config: Config, cache: Path) -> Settings:
        """Images that the preset's size would enlarge keep their own. Tiny ones take no encoder."""
        few = replace(cls.reading(config, cache, None), image_size=None, encoder=None, limit=32)
        with as_user_error():
            side = max(load(locate(config.data.source), few).info["shape"][1:])
        if config.data.encoder:
            return {"data.image_size": 112} | ({"data.encoder": None} if side < TINY else {})
        return {"data.image_size": None} if side <= (config.data.image_size or 0) else {}

    def autotune_reasons(self) -> dict[str, str]:
        _, height, width = self.info["shape"]
        return {"images": f"{height}x{width}: a plain default, which data.image_size changes"}


TASK = ImageClassification
