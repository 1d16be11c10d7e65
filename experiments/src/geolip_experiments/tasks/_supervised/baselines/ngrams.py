"""A linear model on the TF-IDF of word and character n-grams, and on a row's other inputs."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from geolip_data import Batch, Dataset, Split
from geolip_data.core import padded
from geolip_data.inputs import INPUTS, Cells, slots
from geolip_data.portable import TfIdf
from geolip_data.reading import Reading
from geolip_experiments.archive import Tensors
from geolip_experiments.tasks._fitting import Effort
from geolip_experiments.tasks._supervised.baselines.linear import fit_blocks
from geolip_experiments.tasks._supervised.baselines.pool import Member, Pool
from geolip_experiments.tasks._supervised.features import FEATURES

STRENGTHS = (0.4, 3, 0.1)  # one for each variant
MOST_NGRAMS, MOST_WEIGHTS = 200_000, 8_000_000
TEXTS = ("tokens", "text states")


class NGramLinear(nn.Module):
    weight: Tensor
    bias: Tensor

    def __init__(self, info: dict[str, Any], spec: dict[str, Any], weights: Tensors) -> None:
        super().__init__()
        self.keys, self.known, self.rarity = _keys(info), weights["known"], weights["rarity"]
        self.tf_idf = TfIdf(self.known.numpy(), self.rarity.numpy(), len(self.keys))
        self.others = nn.ModuleList(FEATURES[kind](info, kind) for kind in spec["reads"][1:])
        self.register_buffer("weight", weights["weight"].float().T.contiguous())
        self.register_buffer("bias", weights["bias"])

    def forward(self, batch: Batch) -> Tensor:
        found = zip(*map(self.tf_idf, _rows(batch, self.keys)), strict=True)
        terms, values = (torch.from_numpy(padded([*each])).to(self.bias.device) for each in found)
        return self.of_terms(terms, values, batch)

    def of_terms(self, terms: Tensor, values: Tensor, batch: Batch) -> Tensor:
        """From the features of each row's texts that are not 0, and their values."""
        outputs = (values[:, None] @ self.weight[terms])[:, 0] + self.bias
        if not self.others:
            return outputs
        others = torch.cat([each(batch) for each in self.others], 1)
        return outputs + others @ self.weight[self.tf_idf.width :]


def text_columns(info: dict[str, Any]) -> list[str]:
    return [column["name"] for column in info["columns"] if column["kind"] == "text"]


def with_ngrams(split: Split, cells: Cells, info: dict[str, Any]) -> Split:
    parts = INPUTS["ngrams"](text_columns(info), info, Reading()).encode(cells)
    return Split({**split.tensors, **split.stored, **parts})


def fit_ngrams(data: Dataset, effort: Effort) -> Member:
    from scipy import sparse  # which prediction does without

    info, pool = data.info, Pool.of(data, effort.rows)
    hashed = Split(INPUTS["ngrams"](text_columns(info), info, Reading()).encode(pool.cells))
    texts = [row for batch in hashed.batches(250) for row in _rows(batch, _keys(info))]
    present = [np.unique(ids) for row in pool.final for ids in texts[row]]
    every, having = np.unique(np.concatenate(present), return_counts=True)
    most = min(MOST_NGRAMS, MOST_WEIGHTS // (pool.target.outputs * len(texts[0])))
    kept = np.sort(np.argsort(-having, kind="stable")[: np.clip((having > 1).sum(), 1, most)])
    rarity = 1 + np.log((1 + len(present)) / (1 + having[kept]), dtype=np.float32)
    tf_idf = TfIdf(every[kept], rarity, len(texts[0]))
    terms, values = zip(*map(tf_idf, texts), strict=True)
    packed = np.concatenate(values), np.concatenate(terms), np.cumsum([0, *map(len, terms)])
    blocks = {"ngrams": sparse.csr_matrix(packed, (len(texts), tf_idf.width))}
    for kind in (kind for kind in info["inputs"] if kind not in TEXTS):
        blocks[kind] = pool.features(FEATURES[kind](info, kind))
    spec, weights, outputs = fit_blocks("ngrams", pool, blocks, [STRENGTHS[effort.variant]])
    own = {"known": torch.tensor(every[kept]), "rarity": torch.tensor(rarity)}
    return Member(spec, weights | own, outputs)


def _keys(info: dict[str, Any]) -> list[str]:
    return [f"ngrams{slots(info)[name]}" for name in text_columns(info)]


def _rows(batch: Batch, keys: list[str]) -> Iterator[list[np.ndarray]]:
    """The ids of each row's texts, without their padding."""
    rows = zip(*(batch[key].cpu().numpy() for key in keys), strict=True)
    return ([ids[ids != 0] for ids in row] for row in rows)
