"""An encoder's top layers, which a model fine-tunes on the cached states from below them."""

from typing import Any

from torch import Tensor, nn


class TopLayers(nn.Module):
    """The encoder's own class with fewer layers, and with nothing in the place of its embedding."""

    def __init__(self, config: dict[str, Any]) -> None:
        from transformers import AutoConfig, AutoModel

        super().__init__()
        self.reads_text = "vocab_size" in config
        config = config | ({"vocab_size": 8} if self.reads_text else {})
        settings = AutoConfig.for_model(**config)
        options = {"trust_remote_code": False, "attn_implementation": "eager"}
        self.model: Any = AutoModel.from_config(settings, **options).float()
        self.model.embeddings, self.model.pooler = _Through(), None

    def forward(self, states: Tensor, padding: Tensor | None) -> Tensor:
        if self.reads_text:
            mask = states.new_ones(states.shape[:2]) if padding is None else ~padding
            return self.model(inputs_embeds=states, attention_mask=mask.long()).last_hidden_state
        for layer in next(part for part in self.modules() if isinstance(part, nn.ModuleList)):
            states = layer(states)
        return self.model.layernorm(states)


class _Through(nn.Module):
    def forward(self, *given: Any, **named: Any) -> Tensor:
        return next(t for t in (*given, *named.values()) if getattr(t, "ndim", 0) == 3)
