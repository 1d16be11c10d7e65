"""Texts, with whatever else their table holds."""

from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar

from geolip_experiments.schema import Config, Settings
from geolip_experiments.tasks._shared import prose_evidence
from geolip_experiments.tasks._supervised import Supervised


class TextClassification(Supervised):
    """Classifies or scores rows of text that have a label."""

    kind = autotune_preset = "text"
    encoder_preset = "text-pretrained"
    encoders: ClassVar = {
        "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2": 2,
        "intfloat/e5-small-v2": 2.3,
        "sentence-transformers/all-mpnet-base-v2": 7,
    }

    @classmethod
    def recognise_files(cls, source: str, files: Sequence[Path]) -> float:
        return super().recognise_files(source, files) + prose_evidence(files)

    @classmethod
    def autotune_defaults(cls, config: Config, cache: Path) -> Settings:
        return {"data.drop_tokens": 0} if config.data.encoder else {}


TASK = TextClassification
