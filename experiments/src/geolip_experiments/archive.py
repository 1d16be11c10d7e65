"""The format of checkpoints and weights: safetensors with a JSON header. Nothing is pickled."""

import json
from collections.abc import Mapping
from typing import Any

import safetensors.torch
from safetensors import SafetensorError
from torch import Tensor

from geolip_experiments.errors import UserError
from geolip_experiments.files import check_format

FORMAT = 1
CHECKPOINT_FORMAT = 2  # which may be taken within an epoch

Tensors = dict[str, Tensor]


def pack(header: dict[str, Any], groups: Mapping[str, Mapping[str, Tensor]]) -> bytes:
    tensors = {
        f"{group}/{name}": tensor.detach().cpu().contiguous()
        for group, members in groups.items()
        for name, tensor in members.items()
    }
    return safetensors.torch.save(tensors, {"geolip": json.dumps({"format": FORMAT, **header})})


def read_header(content: bytes, what: str, newest: int = FORMAT) -> dict[str, Any]:
    size = int.from_bytes(content[:8], "little")
    try:
        header = json.loads(json.loads(content[8 : 8 + size])["__metadata__"]["geolip"])
    except (ValueError, KeyError, TypeError):
        raise UserError(f"{what} is damaged, or was not written by GeoLIP Lab.") from None
    check_format(what, header["format"], newest)
    return header


def unpack(
    content: bytes, what: str, newest: int = FORMAT
) -> tuple[dict[str, Any], dict[str, Tensors]]:
    header = read_header(content, what, newest)
    try:
        tensors = safetensors.torch.load(content)
    except SafetensorError as error:
        raise UserError(f"{what} is damaged: {error}") from None
    groups: dict[str, Tensors] = {}
    for key, tensor in tensors.items():
        group, _, name = key.partition("/")
        groups.setdefault(group, {})[name] = tensor
    return header, groups
