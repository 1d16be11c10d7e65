"""What the tasks that read text share: their length, embedding and files."""

import os
from collections.abc import Collection
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field
from torch import Tensor, nn

from geolip_data import DataError
from geolip_data.core import is_image
from geolip_experiments.schema import Options, Role
from geolip_model import ModelConfig


class TokenData(Options):
    """How text is cut into rows."""

    max_length: Annotated[int, Role.PREPARES] = Field(128, ge=2)
    """The number of positions that the transformer has for each text. In a longer text,
    neighbouring tokens share a position. This is also a language model's context length."""


class TokenEmbedding(nn.Module):
    """LayerNorm(token + position). The tables start small, so a rare token learns quickly."""

    def __init__(self, config: ModelConfig, info: dict[str, Any]) -> None:
        super().__init__()
        self.tokens = nn.Embedding(len(info["vocabulary"]), config.d_model)
        self.positions = None if config.rope else nn.Embedding(info["max_length"], config.d_model)
        self.norm = nn.LayerNorm(config.d_model)
        for table in filter(None, (self.tokens, self.positions)):
            nn.init.normal_(table.weight, std=0.02)

    def forward(self, ids: Tensor) -> Tensor:
        return self.placed(self.tokens(ids))

    def placed(self, x: Tensor) -> Tensor:
        return self.norm(x if self.positions is None else x + self.positions.weight[: x.shape[1]])


def file_named(argument: Any, suffixes: Collection[str]) -> Path | None:
    """The file that an argument of `predict` names, or None for a text. `gone.csv` is a missing
    file, and `see the attached notes.txt` and `docs` are messages."""
    if isinstance(argument, str):
        name = argument.lower()
        known = is_image(name) or name.endswith(tuple(suffixes))
        like_a_path = ("/" in name or "." in name) and any(map(str.isalnum, name))
        if not ((known and " " not in name) or (like_a_path and os.path.exists(argument))):  # noqa: PTH110 (pathlib raises on a long text)
            return None
    elif not isinstance(argument, os.PathLike):
        return None
    path = Path(argument)
    if path.is_dir() or path.suffix.lower() not in suffixes:
        kind = "a folder" if path.is_dir() else "an image" if is_image(path.name) else "a file"
        raise DataError(
            f"{path} is {kind}, and this model reads text: the words themselves, or a file that "
            f"ends in {', '.join(suffixes)}."
        )
    return path
