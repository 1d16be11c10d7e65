"""The format of checkpoints and weights: safetensors with a JSON header. Nothing is pickled."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor

from geolip_data.core import Assignments
from geolip_experiments.errors import UserError
from geolip_experiments.files import check_format

FORMAT = 2
CHECKPOINT_FORMAT = 3

Tensors = dict[str, Tensor]


def pack(header: dict[str, Any], groups: Mapping[str, Mapping[str, Tensor]]) -> bytes:
    tensors = {
        f"{group}/{name}": tensor.detach().to("cpu", copy=True).contiguous()  # some may be tied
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


def pack_with_rows(
    header: dict[str, Any], groups: Mapping[str, Tensors], lineage: Sequence[Assignments]
) -> bytes:
    """Each of the `lineage` becomes a group `rows.N`, with the ids of each split."""
    about = [{"columns": list(each.columns), "repeats": each.repeats} for each in lineage]
    rows = {
        f"rows.{n}": {k: torch.tensor(v.view(np.int64)) for k, v in each.ids.items()}
        for n, each in enumerate(lineage)
    }
    return pack(header | {"rows": about}, {**groups, **rows})


def lineage_in(header: dict[str, Any], groups: Mapping[str, Tensors]) -> tuple[Assignments, ...]:
    return tuple(
        Assignments(
            **about,
            ids={k: v.numpy().view(np.uint64) for k, v in groups.get(f"rows.{n}", {}).items()},
        )
        for n, about in enumerate(header.get("rows", ()))
    )
