"""What the tasks that read text share: their length, their embedding and their profile."""

from typing import Any

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from geolip_experiments.config import Options
from geolip_model import ModelConfig


class TokenData(Options):
    """How text is cut into rows."""

    max_length: int = Field(128, ge=2)
    """Tokens kept of each text, and a language model's context."""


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
        x = self.tokens(ids)
        return self.norm(x if self.positions is None else x + self.positions.weight[: ids.shape[1]])


def bags_of_tokens(tokens: Tensor) -> tuple[Tensor, Tensor]:
    """Each row's counts of tokens, as a unit vector, and its length."""
    real = tokens > 0  # id 0 pads
    present, ids = tokens.unique(return_inverse=True)
    counts = torch.zeros(len(ids), len(present)).scatter_add(1, ids, real.float())
    return F.normalize(counts), real.sum(1)
