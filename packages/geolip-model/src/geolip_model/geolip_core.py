"""Conversion of checkpoints from geolip-core, the author's implementation."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from geolip_model import storage
from geolip_model.config import ModelConfig
from geolip_model.transformer import GeometricTransformer

_SOURCE = "the geolip-core checkpoint"

# Their names, and ours. The first entry that occurs in a key is the one applied.
_RENAMES = {
    "projection.proj.": "projection.linear.",
    "association.constellation.": "",
    "curation.bridge.0.": "bridge.",
    "anchor_mlp.0.": "anchor.linear.",
    "anchor_mlp.2.": "anchor.norm.",
    "struct_mlp.0.": "structure.linear.",
    "struct_mlp.2.": "structure.norm.",
    "history_mlp.0.": "history.linear.",
    "history_mlp.2.": "history.norm.",
    "fuse.0.": "fuse.linear.",
    "fuse.2.": "fuse.norm.",
    "attn.in_proj_": "attention.qkv.",
    "attn.out_proj.": "attention.out.",
    "content.norm.": "content.attention_norm.",
    "ffn.0.": "ffn.up.",
    "ffn.2.": "ffn.down.",
    "w_o.": "attention.out.",
    "geometric.norm.": "geometric.attention_norm.",
    "ffn1.": "ffn.up.",
    "ffn2.": "ffn.down.",
    "A_upper": "upper",
    "compose.proj_": "compose.",
    "decode.0.": "decode.linear.",
    "decode.2.": "decode.norm.",
    "gate.0.": "gate.linear.",
    "geo_proj.0.": "geo_residual.linear.",
    "geo_proj.1.": "geo_residual.norm.",
    "geo_gate_proj.": "geo_residual.gate.",
}

# Our tensors in stream B, and theirs that each one joins.
_FUSED = {
    "attention.qkv": ["w_q", "w_k", "w_v"],
    "attention.film": ["film_q.to_gamma", "film_k.to_gamma", "film_q.to_beta", "film_k.to_beta"],
    "ffn.film": ["film_ffn.to_gamma", "film_ffn.to_beta"],
}


def from_geolip_core(
    state_dict: Mapping[str, Any], name: str = "model", **settings: Any
) -> GeometricTransformer:
    """A model in eval mode, on the CPU, from the state dict of the author's v1.0 or v1.1.

    `settings` are those it was built with. `geo_residual`, `vocab_size` and `max_seq_len` are read
    from the weights when they are not given. The values may be tensors or NumPy arrays.
    """
    weights = {
        storage.eager_key(key).replace("components.", ""): torch.as_tensor(value).detach().cpu()
        for key, value in state_dict.items()
        if not key.endswith((".anchor_classes", ".asgn"))  # index buffers that the settings imply
    }
    implied: dict[str, Any] = {"geo_residual": "layer_0.geo_gate_proj.weight" in weights}
    for setting, key in (("vocab_size", "embed.weight"), ("max_seq_len", "pos_embed.weight")):
        if key in weights:
            implied[setting] = len(weights[key])
    with torch.device("meta"):
        model = GeometricTransformer(name, **implied | settings)

    try:
        for i in range(model.config.n_layers):
            _regroup(weights, f"layer_{i}", model.config)
        if model.config.geo_residual:
            _drop_first_history(weights, model.config)
    except KeyError as error:
        raise ValueError(
            f"{_SOURCE} does not fit the model's settings: missing {error.args[0]}"
        ) from None
    storage.assign(model, {_rename(k): v.contiguous().clone() for k, v in weights.items()}, _SOURCE)
    return model.eval()


def _regroup(weights: dict[str, Tensor], layer: str, config: ModelConfig) -> None:
    """Replace, in place, those of a layer's tensors that we lay out differently."""
    for ours, theirs in _FUSED.items():
        for kind in ("weight", "bias"):
            pieces = [weights.pop(f"{layer}.geometric.{piece}.{kind}") for piece in theirs]
            weights[f"{layer}.geometric.{ours}.{kind}"] = torch.cat(pieces)
    weights[f"{layer}.compose.rotor"] = weights.pop(f"{layer}.compose.rotation").squeeze(0)

    def compartments(key: str) -> list[Tensor]:
        prefix = f"{layer}.observer.curation.patchwork.comps"
        return [weights.pop(f"{prefix}.{c}.{key}") for c in range(config.n_comp)]

    up = compartments("0.weight")  # column k of compartment c reads anchor k·n_comp + c
    rows = [w[:, k] for k in range(up[0].shape[1]) for w in up if k < w.shape[1]]
    patchwork = {
        "up_weight": torch.stack(rows),
        "up_bias": torch.cat(compartments("0.bias")),
        "down_weight": torch.stack(compartments("2.weight")).mT,
        "down_bias": torch.cat(compartments("2.bias")),
        "norm_weight": torch.cat(compartments("3.weight")),
        "norm_bias": torch.cat(compartments("3.bias")),
    }
    weights |= {f"{layer}.observer.patchwork.{key}": value for key, value in patchwork.items()}


def _drop_first_history(weights: dict[str, Tensor], config: ModelConfig) -> None:
    """Remove the first layer's history block, which never runs, and the columns that read it."""
    for key in ("0.weight", "0.bias", "2.weight", "2.bias"):
        del weights[f"layer_0.context.history_mlp.{key}"]
    fuse = "layer_0.context.fuse.0.weight"
    weights[fuse] = weights[fuse][:, : 2 * config.context_dim]


def _rename(key: str) -> str:
    return next((key.replace(old, new) for old, new in _RENAMES.items() if old in key), key)
