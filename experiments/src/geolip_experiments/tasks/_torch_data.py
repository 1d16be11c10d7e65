"""Torch's own data sets and loaders, where a task's `load` returns them."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
from torch.utils import data as torch_data

from geolip_data import Batch, DataError, Dataset, Split
from geolip_data.core import SPLITS, SplitRule, memory_bytes
from geolip_experiments.schema import Config

CHUNK = 256
NOTE = "Its rows were read once, so a random transform in it does not change between epochs."


def as_dataset(loaded: Any, config: Config) -> Dataset:
    """Ours as it is, or from one of torch's, or from a dict of those by split."""
    if isinstance(loaded, Dataset) and all(hasattr(s, "batches") for s in loaded.splits.values()):
        return loaded
    if _is_torchs(loaded):
        loaded = {"train": loaded}
    if isinstance(loaded, Mapping) and loaded and set(loaded) <= set(SPLITS):
        loaded = Dataset(*map(loaded.get, SPLITS), {})  # type: ignore[call-arg, arg-type]
    if not isinstance(loaded, Dataset):
        raise DataError(
            f"The load of {config.task} gave a {type(loaded).__name__}. It should give a "
            "geolip_data.Dataset, a torch Dataset or DataLoader, or a dict of those under the "
            "keys train, val and test."
        )
    with torch.random.fork_rng([]):
        torch.manual_seed(config.data.split_seed)
        splits: Any = {name: _split(name, rows) for name, rows in loaded.splits.items()}
    rule = SplitRule(
        **config.data.model_dump(include={"val_fraction", "test_fraction", "split_seed"})
    )
    return replace(loaded, **splits, notes=(*loaded.notes, NOTE)).cut(rule)


def _is_torchs(rows: Any) -> bool:
    return isinstance(rows, torch_data.Dataset | torch_data.DataLoader)


def _split(name: str, rows: Any) -> Split:
    """A loader gives its data set and its `collate_fn`. Its order and its batches are not kept."""
    if isinstance(rows, Split):
        return rows
    if not _is_torchs(rows):
        raise DataError(f"The {name} split is a {type(rows).__name__}, not a Split or a Dataset.")
    collate = None
    if isinstance(rows, torch_data.DataLoader):
        plain = (torch_data.SequentialSampler, torch_data.RandomSampler)
        if not isinstance(rows.dataset, torch_data.IterableDataset) and not (
            isinstance(rows.sampler, plain) and rows.batch_size
        ):
            raise DataError(
                f"The {name} loader chooses its own rows or batches, which the lab does itself. "
                "Give its data set, or a torch.utils.data.Subset of that."
            )
        rows, collate = rows.dataset, rows.collate_fn
    batches, size = [], 0
    try:
        for batch in torch_data.DataLoader(rows, CHUNK, collate_fn=collate):
            batches.append(_named(batch))
            if (size := size + sum(t.nbytes for t in batches[-1].values())) > memory_bytes() / 3:
                raise DataError(
                    f"The {name} split is over a third of the memory, which must hold it."
                )
        return Split({key: torch.cat([batch[key] for batch in batches]) for key in batches[0]})
    except (RuntimeError, TypeError, IndexError) as error:
        raise DataError(
            f"The {name} split needs rows, each a dict or a pair of tensors of one shape: {error}"
        ) from None


def _named(batch: Any) -> Batch:
    """A pair is an `input` and its `label` or, if that is no whole number, its `target`."""
    if isinstance(batch, list | tuple) and len(batch) == 2 and torch.is_tensor(batch[1]):
        batch = {"input": batch[0], "target" if batch[1].is_floating_point() else "label": batch[1]}
    elif isinstance(batch, list | tuple) and len(batch) == 1:
        batch = {"input": batch[0]}
    batch = {"input": batch} if torch.is_tensor(batch) else batch
    if not (isinstance(batch, Mapping) and all(map(torch.is_tensor, batch.values()))):
        raise TypeError("a row holds something else")
    return dict(batch)
