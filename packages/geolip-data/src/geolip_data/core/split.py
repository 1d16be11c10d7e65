"""A split's rows as tensors, and the batches drawn from them."""

import copy
import hashlib
from collections.abc import Iterator, Mapping
from typing import Any, Self

import torch
from torch import Tensor

from geolip_data.core.errors import DataError
from geolip_data.core.stored import Chained, Stored, padded_cat

Batch = dict[str, Tensor]

# Of a GPU's free memory. The rest is for the model, and for other runs on the same GPU.
DEVICE_SHARE = 0.25
BUCKET = 16  # batches whose rows are sorted by size together


class Split:
    """Named tensors that share their first axis, one row per example."""

    stored: Mapping[str, Stored] = {}
    digest: str | None = None
    """The fingerprint, where it is known."""

    def __init__(self, tensors: Mapping[str, Tensor | Stored]) -> None:
        lengths = {name: len(part) for name, part in tensors.items()}
        if len(set(lengths.values())) != 1:
            raise DataError(f"A split needs tensors of one length, but got {lengths}.")
        self.tensors = {k: part for k, part in tensors.items() if not isinstance(part, Stored)}
        self.stored = {k: part for k, part in tensors.items() if isinstance(part, Stored)}
        self._places = torch.arange(max(lengths.values()))  # of its rows among the stored ones
        self._device = self._storage

    @property
    def _storage(self) -> torch.device:
        return next(iter(self.tensors.values()), self._places).device

    def __len__(self) -> int:
        return len(self._places)

    def __getstate__(self) -> dict[str, Any]:
        # A pickled view carries all of its storage, and the receiver may have no GPU.
        tensors = {name: t.to("cpu", copy=True) for name, t in self.tensors.items()}
        return vars(self) | {"tensors": tensors, "_device": torch.device("cpu")}

    def __copy__(self) -> Self:
        other = object.__new__(type(self))
        vars(other).update(vars(self))
        return other

    def to(self, device: torch.device | str) -> Self:
        """The same rows, giving batches on `device`. They are kept there if they fit."""
        moved = copy.copy(self)
        moved._device, fits = torch.device(device), not self.stored
        if fits and moved._device.type == "cuda" and self._storage.type != "cuda":
            free, _ = torch.cuda.mem_get_info(device)
            fits = sum(t.nbytes for t in self.tensors.values()) <= DEVICE_SHARE * free
        if fits:
            moved.tensors = {name: t.to(device) for name, t in self.tensors.items()}
        return moved

    def take(self, index: Tensor) -> Self:
        """Some of the rows. What is stored is shared, and not copied."""
        some = copy.copy(self)
        some.tensors = {name: t[index] for name, t in self.tensors.items()}
        some._places, some.digest = self._places[index], None
        return some

    def joined(self, other: "Split") -> "Split":
        """Its rows and then the other's. Neither may be the result of `take`."""
        ours: dict[str, Tensor | Stored] = {**self.tensors, **self.stored}
        theirs: dict[str, Tensor | Stored] = {**other.tensors, **other.stored}
        stored = {k: Chained(ours[k], theirs[k]) for k in (*self.stored, *other.stored)}
        plain = (key for key in self.tensors if key not in stored)
        return Split({k: padded_cat([self.tensors[k], other.tensors[k]]) for k in plain} | stored)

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
        chunks = list(order.to(self._storage).split(batch_size)) if count else []
        if generator and (sizes := [s.sizes for s in self.stored.values() if s.sizes is not None]):
            size = torch.stack(sizes).sum(0)[self._places]
            buckets = order.split(BUCKET * batch_size)
            order = torch.cat([rows[size[rows].argsort(stable=True)] for rows in buckets])
            alike = order.split(batch_size)
            chunks = [alike[place] for place in torch.randperm(len(alike), generator=generator)]
        return map(self._rows, chunks[skip:])

    def sample(self, n: int) -> Batch:
        """Up to `n` evenly spaced rows, the same on every call."""
        n = min(n, len(self))
        return self._rows(torch.arange(n, device=self._storage) * len(self) // n)

    def labels(self) -> Tensor:
        """Every row's `label`."""
        return self.tensors["label"]

    def fingerprint(self) -> str:
        """A short hash of the names, types, shapes and values."""
        if self.digest:
            return self.digest
        digest = hashlib.sha256()
        for name in sorted([*self.tensors, *self.stored]):
            digest.update(f"{name} ".encode())
            if (tensor := self.tensors.get(name)) is not None:
                digest.update(f"{tensor.dtype} {list(tensor.shape)}".encode())
                digest.update(tensor.cpu().contiguous().flatten().view(torch.uint8).numpy().data)
                continue
            for chunk in self.stored[name].content():
                digest.update(chunk)
            if len(self) < len(self.stored[name]):
                digest.update(self._places.numpy().data)
        self.digest = digest.hexdigest()[:16] if self.stored else None  # which are slow to read
        return digest.hexdigest()[:16]

    def _rows(self, index: Tensor) -> Batch:
        batch = {name: t.index_select(0, index) for name, t in self.tensors.items()}
        for name, part in self.stored.items():
            batch |= part.select(name, self._places[index])
        if self._device.type != "cuda" or index.is_cuda:
            return {name: t.to(self._device) for name, t in batch.items()}
        return {k: t.pin_memory().to(self._device, non_blocking=True) for k, t in batch.items()}
