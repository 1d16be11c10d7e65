"""Cross-validation's folds of a training split."""

from dataclasses import replace

import torch

from geolip_data.core.dataset import Dataset, Split
from geolip_data.core.errors import DataError
from geolip_data.core.limits import memory_bytes

MEMORY_SHARE = 0.25


def cut_folds(data: Dataset, count: int, seed: int) -> list[Dataset]:
    """Each training row is held out in one fold, together with any that have the same input.
    Each class is dealt evenly among the folds."""
    assert data.train
    rows, sample = len(data.train), data.train.sample(64)
    size = count * rows * sum(tensor[0].nbytes for tensor in sample.values())
    if size > MEMORY_SHARE * memory_bytes():
        raise DataError(
            f"data.folds={count} would hold {size / 1e9:.1f} GB in memory. It is for small data: "
            "with this many rows, one validation split is enough."
        )
    order = torch.randperm(rows, generator=torch.Generator().manual_seed(seed))
    if "label" in sample and sample["label"].ndim == 1:
        order = order[data.train.labels()[order].argsort(stable=True)]
    inputs = [t for name, t in data.train._select(order).items() if name != "label"]
    dealt: dict[int, int] = {}
    keys = (hash(tuple(t[row].numpy().tobytes() for t in inputs)) for row in range(rows))
    places = torch.tensor([dealt.setdefault(key, len(dealt) % count) for key in keys])
    if len(dealt) < 2 * count:
        raise DataError(
            f"data.folds={count} needs {2 * count} training rows that differ, and has {len(dealt)}."
        )
    folds = []
    for fold in range(count):
        held = places == fold
        train, val = (Split(data.train._select(order[part])) for part in (~held, held))
        folds.append(replace(data, train=train, val=val, test=None))
    return folds
