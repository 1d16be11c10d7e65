"""The rows that a baseline is fitted to and scored on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
import torch
from torch import Tensor

from geolip_data import Batch, Dataset, Split
from geolip_data.core import Fold
from geolip_data.inputs import Cells
from geolip_experiments.archive import Tensors
from geolip_experiments.tasks._supervised.targets import Target, target_of

Fitted = TypeVar("Fitted")


class Member(NamedTuple):
    """A fitted model, which may stand alone or join an ensemble."""

    spec: dict[str, Any]
    """Its `kind`, the inputs that it `reads`, its `parameters`, and what else its module needs."""
    weights: Tensors
    outputs: Tensor | None = None
    """For the rows that each fold holds out."""


@dataclass(frozen=True)
class Pool:
    """A validation split counts as one fold, whose model is also the final one."""

    target: Target
    rows: Split
    cells: Cells
    folds: list[Fold]
    final: np.ndarray
    """The rows of the model that is kept."""

    @classmethod
    def of(cls, data: Dataset, most: int | None) -> Self:
        """Past `most` training rows, that many are drawn at random. No held-out row is left out."""
        final, folds = np.arange(len(data.train or ())), []
        if data.folds and data.identity:
            folds = list(data.identity.folds)
        elif data.val:
            folds, data = [(final, len(final) + np.arange(len(data.val)))], data.joined()
        assert data.train
        rows, cells = data.train, data.cells.get("train", {})
        if most and len(final) > most:
            final = np.sort(np.random.default_rng(0).permutation(final)[:most])
            used = np.unique(np.concatenate([final, *(held for _, held in folds)]))
            kept = ((np.intersect1d(train, final), held) for train, held in folds)
            folds = [(used.searchsorted(train), used.searchsorted(held)) for train, held in kept]
            rows, final = rows.take(torch.from_numpy(used)), used.searchsorted(final)
            cells = {name: each[used] for name, each in cells.items()}
        return cls(target_of(data.info), rows, cells, folds, final)

    @property
    def truth(self) -> Tensor:
        return self.rows.tensors[self.target.key]

    @property
    def refits(self) -> bool:
        return len(self.folds) != 1 or len(self.folds[0][0]) < len(self.final)

    def features(self, make: Callable[[Batch], Tensor], is_sparse: bool = False) -> Any:
        parts = (make(batch).numpy() for batch in self.rows.batches(250))
        if is_sparse:
            from scipy import sparse  # which prediction does without

            return sparse.vstack(list(map(sparse.csr_array, parts)), "csr")
        return np.vstack(list(parts))

    def cross_fit(
        self,
        fit: Callable[[np.ndarray], Fitted],
        predict: Callable[[Fitted, np.ndarray], Tensor],
        done: Sequence[Fitted] = (),
    ) -> tuple[Fitted, Tensor | None]:
        """The final model and the held-out outputs. The models of the first folds may be `done`."""
        models = [*done, *(fit(train) for train, _ in self.folds[len(done) :])]
        outputs = [predict(each, held) for each, (_, held) in zip(models, self.folds, strict=True)]
        final = fit(self.final) if self.refits else models[0]
        return final, torch.cat(outputs).double() if outputs else None


def held_out_truth(data: Dataset) -> Tensor:
    """In the order of a member's outputs."""
    key = target_of(data.info).key
    return torch.cat([each.val.tensors[key] for each in data.folds or [data] if each.val])
