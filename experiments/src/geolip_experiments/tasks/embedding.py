"""Token ids to vectors, for the tasks that read text."""

from typing import Any

from torch import Tensor, nn

from geolip_model import ModelConfig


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
