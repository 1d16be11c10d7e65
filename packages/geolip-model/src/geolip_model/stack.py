"""What the transformers and the anchor read-out share: both ends, and saving."""

import warnings
from collections.abc import Mapping
from dataclasses import asdict
from os import PathLike
from pathlib import Path
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn

from geolip_model import storage
from geolip_model.config import Architecture, ModelConfig
from geolip_model.layers.attention import SelfAttention
from geolip_model.layers.masks import AttentionMask, Memory, merge_masks, require_causal
from geolip_model.layers.parts import Parts
from geolip_model.layers.readout import ReadoutLayer
from geolip_model.swaps import swapped_parts


class Stack(Parts):
    """Optional token embeddings, the layers that a subclass adds, a norm, and an optional head or
    read-out."""

    architecture: ClassVar[Architecture]

    def __init__(self, name: str = "model", **settings: Any) -> None:
        """`settings` are the fields of `ModelConfig`."""
        super().__init__()
        self.name = name
        self.config = config = ModelConfig(**{"architecture": self.architecture, **settings})
        if config.architecture != self.architecture:
            raise ValueError(
                f"architecture ({config.architecture!r}) is not that of {type(self).__name__}; "
                "build_transformer builds any model of tokens; ConvGeometricBackbone takes images"
            )
        if config.vocab_size is not None:
            self.embed = nn.Embedding(config.vocab_size, config.d_model)
            self.pos_embed = (
                None if config.rope else nn.Embedding(config.max_seq_len, config.d_model)
            )
        self._add_layers()
        for part in self.modules():
            if isinstance(part, SelfAttention) and config.base_width:
                part.query_scale = (config.base_width / config.d_model) ** 0.5
        # The read-out begins with a linear map, which would absorb the norm's weights.
        self.final_norm = nn.LayerNorm(config.d_model, elementwise_affine=not config.reads_out)
        if config.reads_out:
            self.readout = ReadoutLayer(config)
        if config.vocab_size is not None:
            self.head = nn.Linear(config.d_model, config.vocab_size, bias=False)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the name, settings and weights to one safetensors file.

        The file holds no code, so if parts were swapped, a warning says what loading will need.
        """
        with torch.device("meta"):
            swaps = swapped_parts(self, type(self)(self.name, **asdict(self.config)))
        storage.write(Path(path), self.name, self.config, self.state_dict(), swaps)
        if swaps:
            warnings.warn(_needs(path, swaps), stacklevel=2)

    @classmethod
    def load(cls, path: str | PathLike[str], parts: Mapping[str, nn.Module] | None = None) -> Self:
        """Read a saved model onto the CPU, in its saved dtype and in eval mode.

        `parts` gives a new instance of each part that was swapped, by its path.
        """
        name, config, weights, swaps = storage.read(Path(path))
        if config.architecture != cls.architecture:
            raise ValueError(f"{path} holds a {config.architecture} model, not a {cls.__name__}")
        if not swaps.keys() <= (parts or {}).keys():
            raise ValueError(_needs(path, swaps))
        with torch.device("meta"):
            model = cls(name, **asdict(config))
        for key, part in (parts or {}).items():
            model.set_submodule(key, part)
        storage.assign(model, weights, str(path))
        return model.eval()

    def _add_layers(self) -> None:
        """The read-out alone has none."""

    def _mask(
        self,
        x: Tensor,
        attn_mask: Tensor | None,
        key_padding_mask: Tensor | None,
        is_causal: bool,
        memory: Memory | None,
    ) -> AttentionMask:
        config = self.config
        if attn_mask is not None and config.attention == "anchor" and self.architecture != "plain":
            require_causal(attn_mask, x.shape[1])
            attn_mask, is_causal = None, True
        if memory is None:
            masks = attn_mask, key_padding_mask, is_causal
            return merge_masks(x, config.n_heads, *masks, config.is_linear)
        if not config.is_linear:
            raise ValueError("memory needs a window and, in a geometric model, anchor attention")
        if not is_causal or attn_mask is not None or key_padding_mask is not None:
            raise ValueError("memory needs is_causal=True, and takes no other mask")
        memory["length"] = memory.get("length", 0) + x.shape[1]
        return AttentionMask(is_causal=True, memory=memory)

    def _read_in(self, tokens: Tensor, memory: Memory | None) -> Tensor:
        config, first = self.config, memory.get("length", 0) if memory else 0
        if config.vocab_size is not None and not tokens.is_floating_point():
            if tokens.ndim != 2:
                raise ValueError(f"token ids must be (batch, length), not {tuple(tokens.shape)}")
            if self.pos_embed is None:
                return self.embed(tokens)
            length = first + tokens.shape[1]
            if length > config.max_seq_len:
                raise ValueError(f"{length} tokens exceed max_seq_len ({config.max_seq_len})")
            places = torch.arange(first, length, device=tokens.device)
            return self.embed(tokens) + self.pos_embed(places)
        if not tokens.is_floating_point():
            raise ValueError("token ids need a model built with vocab_size")
        if tokens.ndim != 3 or tokens.shape[-1] != config.d_model:
            raise ValueError(
                f"tokens must be (batch, length, {config.d_model}), not {tuple(tokens.shape)}"
            )
        return tokens

    def _read_out(self, x: Tensor, mask: AttentionMask) -> Tensor:
        x = self.final_norm(x)
        if self.config.reads_out:
            return self.readout(x, mask)[0]
        return x if self.config.vocab_size is None else self.head(x)


def _needs(path: str | PathLike[str], swaps: Mapping[str, str]) -> str:
    parts = ", ".join(f"{key!r}: {kind}(...)" for key, kind in swaps.items())
    return f"{path} has swapped parts. Load it with new instances: load(path, parts={{{parts}}})"
