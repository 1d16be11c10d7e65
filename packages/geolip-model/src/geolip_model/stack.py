"""What the geometric and the plain transformer share: both ends, and saving."""

from dataclasses import asdict
from os import PathLike
from pathlib import Path
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn

from geolip_model import storage
from geolip_model.config import Architecture, ModelConfig
from geolip_model.parts import Parts


class Stack(Parts):
    """Optional token embeddings, the layers that a subclass adds, a norm and an optional head."""

    architecture: ClassVar[Architecture]

    def __init__(self, name: str = "model", **settings: Any) -> None:
        """`settings` are the fields of `ModelConfig`."""
        super().__init__()
        self.name = name
        self.config = config = ModelConfig(**{"architecture": self.architecture, **settings})
        if config.architecture != self.architecture:
            raise ValueError(
                f"architecture ({config.architecture!r}) is not that of {type(self).__name__}; "
                "build_transformer builds either"
            )
        if config.vocab_size is not None:
            self.embed = nn.Embedding(config.vocab_size, config.d_model)
            self.pos_embed = nn.Embedding(config.max_seq_len, config.d_model)
        self._add_layers()
        self.final_norm = nn.LayerNorm(config.d_model)
        if config.vocab_size is not None:
            self.head = nn.Linear(config.d_model, config.vocab_size, bias=False)

    @property
    def layers(self) -> list[nn.Module]:
        """The parts `layer_0`, `layer_1`…, in order."""
        return [self[key] for key in self._modules if key.startswith("layer_")]

    def save(self, path: str | PathLike[str]) -> None:
        """Write the name, settings and weights to one safetensors file."""
        storage.write(Path(path), self.name, self.config, self.state_dict())

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Self:
        """Read a saved model onto the CPU, in its saved dtype and in eval mode."""
        name, config, weights = storage.read(Path(path))
        if config.architecture != cls.architecture:
            raise ValueError(f"{path} holds a {config.architecture} model, not a {cls.__name__}")
        with torch.device("meta"):
            model = cls(name, **asdict(config))
        storage.assign(model, weights, str(path))
        return model.eval()

    def _add_layers(self) -> None:
        raise NotImplementedError

    def _read_in(self, tokens: Tensor) -> Tensor:
        config = self.config
        if config.vocab_size is not None and not tokens.is_floating_point():
            if tokens.ndim != 2:
                raise ValueError(f"token ids must be (batch, length), not {tuple(tokens.shape)}")
            length = tokens.shape[1]
            if length > config.max_seq_len:
                raise ValueError(f"{length} tokens exceed max_seq_len ({config.max_seq_len})")
            return self.embed(tokens) + self.pos_embed(torch.arange(length, device=tokens.device))
        if not tokens.is_floating_point():
            raise ValueError("token ids need a model built with vocab_size")
        if tokens.ndim != 3 or tokens.shape[-1] != config.d_model:
            raise ValueError(
                f"tokens must be (batch, length, {config.d_model}), not {tuple(tokens.shape)}"
            )
        return tokens

    def _read_out(self, x: Tensor) -> Tensor:
        x = self.final_norm(x)
        return x if self.config.vocab_size is None else self.head(x)
