"""How unlike its training rows a row is, for any model."""

import math
from dataclasses import replace
from itertools import islice
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from geolip_data import Batch, Dataset

DOUBT = 0.25  # the weight of 1 less the top probability, beside an encoder's distance
NEIGHBOURS = 10_000  # training rows that a classifier keeps


class Novelty(nn.Module):
    """On an encoder, a model keeps the embeddings of its training rows as its `neighbours`."""

    neighbours: Tensor

    def __init__(self, info: dict[str, Any]) -> None:
        super().__init__()
        if "neighbours" in info:
            self.register_buffer("neighbours", torch.zeros(info["neighbours"], dtype=torch.int8))

    def novelty(self, batch: Batch, logits: Tensor) -> Tensor:
        """1 less the top probability. With an encoder, a share of that is added to the cosine
        distance between a row's embedding and the nearest of the training rows'."""
        doubt = 1 - logits.softmax(1).amax(1)
        if not hasattr(self, "neighbours"):
            return doubt
        summary = next(batch[key] for key in sorted(batch) if key.startswith("summary"))
        known = F.normalize(self.neighbours.float())
        return 1 - (summary[:, -known.shape[1] :] @ known.T).amax(1) + DOUBT * doubt


def with_neighbours(data: Dataset) -> Dataset:
    if "encoder" not in (info := data.info):
        return data
    assert data.train
    key = min(key for key in data.train.sample(1) if key.startswith("summary"))
    batches = data.train.batches(250, torch.Generator().manual_seed(0))
    rows = torch.cat([batch[key] for batch in islice(batches, NEIGHBOURS // 250)])
    rows = rows[: None if "classes" in info else 1, info[key.replace("summary", "widths")][0] :]
    start = {**data.start, "neighbours": (127 * F.normalize(rows, math.inf)).round().to(torch.int8)}
    return replace(data, start=start, info=info | {"neighbours": list(rows.shape)})
