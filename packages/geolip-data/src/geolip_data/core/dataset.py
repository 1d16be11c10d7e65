"""Splits held as tensors, and the batches drawn from them."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import torch
from torch import Tensor

from geolip_data.core.errors import DataError
from geolip_data.core.source import Source

Batch = dict[str, Tensor]

# Of a GPU's free memory. The rest is for the model, and for other runs on the same GPU.
DEVICE_SHARE = 0.25
EXAMPLES = 5


class Split:
    """Named tensors that share their first axis, one row per example."""

    def __init__(self, tensors: dict[str, Tensor]) -> None:
        lengths = {name: len(tensor) for name, tensor in tensors.items()}
        if len(set(lengths.values())) != 1:
            raise DataError(f"A split needs tensors of one length, but got {lengths}.")
        self.tensors = dict(tensors)
        self._device = self._first.device

    @property
    def _first(self) -> Tensor:
        return next(iter(self.tensors.values()))

    @property
    def _storage(self) -> torch.device:
        return self._first.device

    def __len__(self) -> int:
        return len(self._first)

    def __reduce__(self) -> tuple[type["Split"], tuple[Any, ...]]:
        # A pickled view carries all of its storage, and the receiver may have no GPU.
        return Split, ({name: t.to("cpu", copy=True) for name, t in self.tensors.items()},)

    def to(self, device: torch.device | str) -> "Split":
        """The same rows, giving batches on `device`. They are kept there if they fit."""
        device = torch.device(device)
        if device.type == "cuda" and not self._first.is_cuda:
            free, _ = torch.cuda.mem_get_info(device)
            if sum(t.nbytes for t in self.tensors.values()) > DEVICE_SHARE * free:
                on_host = Split(self.tensors)
                on_host._device = device
                return on_host
        return Split({name: t.to(device) for name, t in self.tensors.items()})

    def batches(
        self, batch_size: int, generator: torch.Generator | None = None, skip: int = 0
    ) -> Iterator[Batch]:
        """Every row once: in order, or shuffled by a CPU `generator`. The last may be short.

        The first `skip` batches are left out, unread.
        """
        if batch_size < 1:
            raise DataError(f"The batch size must be at least 1, but is {batch_size}.")
        count = len(self)
        order = torch.randperm(count, generator=generator) if generator else torch.arange(count)
        return map(self._rows, order.to(self._storage).split(batch_size)[skip:] if count else ())

    def sample(self, n: int) -> Batch:
        """Up to `n` evenly spaced rows, the same on every call."""
        n = min(n, len(self))
        return self._rows(torch.arange(n, device=self._storage) * len(self) // n)

    def labels(self) -> Tensor:
        """Every row's `label`."""
        return self.tensors["label"]

    def fingerprint(self) -> str:
        """A short hash of the names, types, shapes and values."""
        digest = hashlib.sha256()
        for name, tensor in sorted(self.tensors.items()):
            digest.update(f"{name} {tensor.dtype} {list(tensor.shape)}".encode())
            digest.update(tensor.cpu().contiguous().flatten().view(torch.uint8).numpy().data)
        return digest.hexdigest()[:16]

    def _select(self, index: Tensor) -> Batch:
        return {name: t.index_select(0, index) for name, t in self.tensors.items()}

    def _rows(self, index: Tensor) -> Batch:
        batch = self._select(index)
        if self._device.type != "cuda" or index.is_cuda:
            return {name: t.to(self._device) for name, t in batch.items()}
        return {k: t.pin_memory().to(self._device, non_blocking=True) for k, t in batch.items()}


@dataclass(frozen=True)
class Dataset:
    """Three splits, and the JSON-able `info` that a model needs to read more such data.

    `notes` tells what was changed or left out in reading.
    """

    train: Split | None
    val: Split | None
    test: Split | None
    info: dict[str, Any]
    notes: tuple[str, ...] = ()
    examples: tuple[dict[str, Any], ...] = ()
    """A few rows, each with the name of its `input`, and its `label`."""
    repeated: int | None = None
    """How many rows the source has in more than one split, if that was counted."""
    start: Mapping[str, Tensor] = field(default_factory=dict)
    """Weights that were fitted to the training split, from which a new network starts."""
    folds: tuple["Dataset", ...] = ()
    """For cross-validation: the training split, cut into `train` and `val` in several ways."""

    @classmethod
    def of(
        cls,
        found: Source,
        splits: dict[str, Split],
        info: dict[str, Any],
        notes: Iterable[str] = (),
    ) -> Self:
        """`splits` hold the rows of `found`."""
        rows = found.splits.get("train") or next(iter(found.splits.values()))
        few = rows[:: -(-len(rows) // EXAMPLES)]
        pairs = zip(few.inputs(), few.labels.tolist(), strict=True)
        examples = tuple({"input": name[:200], "label": label} for (name, _), label in pairs)
        notes, repeated = [*found.notes, *notes], found.repeated
        if "text" not in rows.keys and (copies := _repeated(splits.values())):
            notes.append(f"{copies:,} rows repeat an input of another split, and are kept.")
            repeated += copies
        train, val, test = map(splits.get, ("train", "val", "test"))
        return cls(train, val, test, info, tuple(notes), examples, repeated)

    @property
    def _splits(self) -> dict[str, Split]:
        splits = {"train": self.train, "val": self.val, "test": self.test}
        return {name: split for name, split in splits.items() if split is not None}

    def fingerprint(self) -> str:
        """A short hash of every split and the class names."""
        splits = {name: split.fingerprint() for name, split in self._splits.items()}
        content = json.dumps([splits, self.info.get("classes")])
        return hashlib.sha256(content.encode()).hexdigest()[:16]

    def summary(self) -> dict[str, Any]:
        """What was read, as JSON. `counts` has each split's rows of each class."""
        classes, counts = self.info.get("classes"), {}
        chosen = dict(self.info.get("source_table", {}))
        for name, split in self._splits.items() if classes else ():
            if len(split) and "label" in (row := split.sample(1)) and row["label"].shape == (1,):
                sizes = Counter(split.labels().tolist())
                counts[name] = {str(label): sizes[n] for n, label in enumerate(classes or ())}
        return {
            "splits": {name: len(split) for name, split in self._splits.items()},
            "classes": classes,
            "counts": counts,
            "columns": chosen.pop("columns", []),
            "chosen": chosen,
            "examples": list(self.examples),
            "repeated": self.repeated,
            "notes": list(self.notes),
        }

    def describe(self) -> str:
        """One line on what was read, and a second with any notes."""
        facts = [", ".join(f"{len(s):,} {name}" for name, s in self._splits.items()) + " rows"]
        if "classes" in self.info:
            facts.append(f"{len(self.info['classes']):,} classes")
        if "shape" in self.info:
            facts.append("shape " + "x".join(map(str, self.info["shape"])))
        return "\n".join(filter(None, ["; ".join(facts), " ".join(self.notes)]))


def _repeated(splits: Iterable[Split]) -> int:
    """The rows whose inputs an earlier split has too."""
    earlier: set[int] = set()
    count = 0
    for split in splits:
        own = []
        for batch in split.batches(8):
            inputs = [t.numpy() for k, t in batch.items() if k not in ("label", "target", "length")]
            lengths = batch["length"].tolist() if "length" in batch else [None] * len(inputs[0])
            rows = enumerate(lengths)
            own += [hash(tuple(each[row][:n].tobytes() for each in inputs)) for row, n in rows]
        count += sum(row in earlier for row in own)
        earlier.update(own)
    return count
