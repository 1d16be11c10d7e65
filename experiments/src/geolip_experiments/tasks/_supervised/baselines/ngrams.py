"""A linear model on the TF-IDF of word and character n-grams, and on a row's other inputs."""

from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

from geolip_data import Batch, Dataset, Split
from geolip_data.inputs import INPUTS, Cells, slots
from geolip_data.reading import Reading
from geolip_experiments.archive import Tensors
from geolip_experiments.tasks._fitting import Effort
from geolip_experiments.tasks._supervised.baselines.linear import Scaled
from geolip_experiments.tasks._supervised.baselines.pool import Member, Pool
from geolip_experiments.tasks._supervised.baselines.solvers import Layer, cross_fit, solve
from geolip_experiments.tasks._supervised.features import FEATURES

STRENGTHS = (0.4, 3, 0.1)  # one for each variant
MOST_NGRAMS, MOST_WEIGHTS = 200_000, 8_000_000
TEXTS = ("tokens", "text states")


class NGramLinear(nn.Module):
    def __init__(self, info: dict[str, Any], spec: dict[str, Any], weights: Tensors) -> None:
        super().__init__()
        self.keys, self.known, self.rarity = _keys(info), weights["known"], weights["rarity"]
        self.others = nn.ModuleList(FEATURES[kind](info, kind) for kind in spec["reads"][1:])
        self.weight = np.ascontiguousarray(weights["weight"].float().T)
        self.bias = weights["bias"].numpy()

    def forward(self, batch: Batch) -> Tensor:
        counts = [_counts(batch[key].cpu().numpy(), self.known.numpy()) for key in self.keys]
        blocks = [_tf_idf(counts, self.known.numpy(), self.rarity.numpy())]
        blocks += [sparse.csr_matrix(each(batch).cpu().numpy()) for each in self.others]
        return torch.from_numpy(sparse.hstack(blocks, "csr") @ self.weight + self.bias)


def text_columns(info: dict[str, Any]) -> list[str]:
    return [column["name"] for column in info["columns"] if column["kind"] == "text"]


def with_ngrams(split: Split, cells: Cells, info: dict[str, Any]) -> Split:
    parts = INPUTS["ngrams"](text_columns(info), info, Reading()).encode(cells)
    return Split({**split.tensors, **split.stored, **parts})


def fit_ngrams(data: Dataset, effort: Effort) -> Member:
    info, pool = data.info, Pool.of(data, effort.rows)
    hashed = Split(INPUTS["ngrams"](text_columns(info), info, Reading()).encode(pool.cells))
    columns = [[batch[key].numpy() for batch in hashed.batches(250)] for key in _keys(info)]
    every = np.unique(np.concatenate([np.unique(ids) for each in columns for ids in each]))[1:]
    counts = [sparse.vstack([_counts(ids, every) for ids in each], "csr") for each in columns]
    having = np.sum([each[pool.final].getnnz(0) for each in counts], 0)
    most = min(MOST_NGRAMS, MOST_WEIGHTS // (pool.target.outputs * len(counts)))
    kept = np.sort(np.argsort(-having, kind="stable")[: np.clip((having > 1).sum(), 1, most)])
    rarity = 1 + np.log((1 + len(counts) * len(pool.final)) / (1 + having[kept]), dtype=np.float32)
    blocks = {"ngrams": _tf_idf([each[:, kept] for each in counts], every[kept], rarity)}
    for kind in (kind for kind in info["inputs"] if kind not in TEXTS):
        blocks[kind] = pool.features(FEATURES[kind](info, kind))
    scaled, strength = Scaled(blocks), STRENGTHS[effort.variant]

    def fit(rows: np.ndarray) -> Layer:
        return solve(pool.target, scaled.features[rows], pool.truth[rows], strength, hinge=True)

    layer, outputs = cross_fit(pool, scaled.features, fit, [])
    own = {"known": torch.tensor(every[kept]), "rarity": torch.tensor(rarity)}
    spec = {"kind": "ngrams", "reads": list(blocks), "strength": strength}
    return Member(spec | {"parameters": layer.weight.size}, scaled.weights(layer) | own, outputs)


def _keys(info: dict[str, Any]) -> list[str]:
    return [f"ngrams{slots(info)[name]}" for name in text_columns(info)]


def _counts(ids: np.ndarray, known: np.ndarray) -> Any:
    """How often each row has each of the `known` ids, which are sorted."""
    rows, ids, count = ids.nonzero()[0], ids[ids != 0], len(ids)
    found = known[places := known.searchsorted(ids).clip(max=len(known) - 1)] == ids
    ones = np.ones(found.sum(), np.float32)
    return sparse.csr_matrix((ones, (rows[found], places[found])), (count, len(known)))


def _tf_idf(counts: list[Any], known: np.ndarray, rarity: np.ndarray) -> Any:
    """Each text's words have length 1, and so have its runs of characters. A pair of texts adds
    how alike they are, and the words that only one of them has."""
    is_word, texts = known % 2 == 1, []
    for each in counts:
        weighted = each.copy()
        weighted.data = (1 + np.log(each.data)) * rarity[each.indices]
        texts.append([_unit(weighted[:, part]) for part in (is_word, ~is_word)])
    blocks = [block for text in texts for block in text]
    if len(texts) == 2:
        blocks += [sparse.csr_matrix(2 * a.multiply(b).sum(1)) for a, b in zip(*texts, strict=True)]
        first, second = (words.sign() for words, _ in texts)
        blocks += [0.4 * (a - b).maximum(0) for a, b in ((first, second), (second, first))]
    return sparse.hstack(blocks, "csr")


def _unit(rows: Any) -> Any:
    lengths = np.sqrt(np.asarray(rows.power(2).sum(1))).clip(1e-6)
    return rows.multiply(1 / lengths).tocsr()
