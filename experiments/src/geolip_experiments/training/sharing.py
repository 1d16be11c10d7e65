"""The objective of a batch whose rows are shared among ranks. It is that of the whole batch."""

from functools import partial
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.parallel import DistributedDataParallel

from geolip_data import Batch
from geolip_experiments.tasks import Task
from geolip_experiments.training.objective import objective


class SharedObjective:
    """`objective` over a batch of which each rank computes a share."""

    def __init__(self, task: Task, network: nn.Module) -> None:
        self.rank, self.size = dist.get_rank(), dist.get_world_size()
        # No loss reads the bridge by default, nor the last layer's geometric residual.
        self._parallel = DistributedDataParallel(
            _Objective(task, network), find_unused_parameters=True
        )

    def __call__(self, batch: Batch) -> tuple[Tensor, dict[str, Tensor]]:
        """A total whose gradients, averaged over the ranks, are the batch's; and its means."""
        rows = len(next(iter(batch.values())))
        start, end = (rows * rank // self.size for rank in (self.rank, self.rank + 1))
        share = (end - start) / rows  # a rank that has no row runs one at no weight
        own = {key: tensor[start : max(end, start + 1)] for key, tensor in batch.items()}
        total, means = self._parallel(own, counts=end > start)
        sums = torch.stack([mean.float() for mean in means.values()]) * share
        dist.all_reduce(sums)
        return total * (share * self.size), dict(zip(means, sums, strict=True))


class _Objective(nn.Module):
    """DistributedDataParallel must see the whole of a forward pass, and a task's may be several."""

    def __init__(self, task: Task, network: nn.Module) -> None:
        super().__init__()
        self.task, self.network = task, network

    def forward(self, batch: Batch, counts: bool) -> tuple[Tensor, dict[str, Tensor]]:
        norms = [m for m in self.network.modules() if isinstance(m, _BatchNorm) and m.training]
        for norm in norms:
            norm.forward = partial(_batch_norm, norm, counts)  # type: ignore[method-assign]
        try:
            total, means = objective(self.task, self.network, batch, partial(_gathered, counts))
        finally:
            for norm in norms:
                del norm.forward
        return total, {name: mean.detach() for name, mean in means.items()}


class _Sum(torch.autograd.Function):
    """Over the ranks, in both directions."""

    @staticmethod
    def forward(_: Any, own: Tensor) -> Tensor:
        dist.all_reduce(total := own.clone(memory_format=torch.contiguous_format))
        return total

    @staticmethod
    def backward(_: Any, *gradients: Tensor) -> Tensor:
        return _Sum.apply(*gradients)


def _gathered(counts: bool, own: Tensor) -> Tensor:
    """The rows of all ranks."""
    own, rank = own[: len(own) * counts], dist.get_rank()
    sizes = torch.zeros(dist.get_world_size(), dtype=torch.long, device=own.device)
    sizes[rank] = len(own)
    parts = [own.new_zeros(size, *own.shape[1:]) for size in _Sum.apply(sizes).tolist()]
    return _Sum.apply(torch.cat([*parts[:rank], own, *parts[rank + 1 :]]).float()).to(own.dtype)


def _batch_norm(norm: Any, counts: bool, x: Tensor) -> Tensor:
    """With the statistics of all ranks. `nn.SyncBatchNorm` does not run on a CPU."""
    wide = x.float().movedim(1, -1)
    rows = wide.reshape(-1, x.shape[1])
    count = _Sum.apply(rows.new_tensor(len(rows) * counts))
    mean = _Sum.apply(rows.sum(0) * counts) / count
    variance = _Sum.apply((rows - mean).square().sum(0) * counts) / count
    if norm.track_running_stats:
        rate = norm.momentum or 1 / (norm.num_batches_tracked.item() + 1)
        norm.num_batches_tracked += 1
        norm.running_mean.lerp_(mean.detach(), rate)
        norm.running_var.lerp_(variance.detach() * count / (count - 1).clamp(min=1), rate)
    normed = (wide - mean) * (variance + norm.eps).rsqrt()
    return (normed * norm.weight + norm.bias if norm.affine else normed).movedim(-1, 1).to(x.dtype)
