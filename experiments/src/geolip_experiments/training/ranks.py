"""Several processes that train one model, each on its share of every batch."""

import os
import socket
import sys
from collections.abc import Callable
from datetime import timedelta
from ipaddress import ip_address
from typing import NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from geolip_data import Batch
from geolip_experiments.tasks import Task
from geolip_experiments.training.objective import objective

PATIENCE = timedelta(hours=2)  # the others wait in their next step while rank 0 scores
STARTING = timedelta(minutes=5)


class Meeting(NamedTuple):
    """Where rank 0 waits for the others."""

    host: str
    port: int
    size: int


def lead(host: str, size: int, device: torch.device, invite: Callable[[Meeting], None]) -> None:
    """Become rank 0. `invite` must have each other rank call `join`."""
    listener = socket.create_server((host, 0), family=socket.getaddrinfo(host, 0)[0][0])
    meeting = Meeting(host, listener.getsockname()[1], size)
    store = dist.TCPStore(
        *meeting, True, STARTING, wait_for_workers=False, master_listen_fd=listener.detach()
    )
    invite(meeting)
    _start(store, meeting, 0, device)


def join(meeting: Meeting, rank: int, device: torch.device) -> None:
    _start(dist.TCPStore(*meeting, False, STARTING), meeting, rank, device)


def leave() -> None:
    if dist.is_initialized():
        dist.destroy_process_group()


def _start(store: dist.Store, meeting: Meeting, rank: int, device: torch.device) -> None:
    if ip_address(meeting.host).is_loopback:
        for name in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
            os.environ.setdefault(name, "lo0" if sys.platform == "darwin" else "lo")
    store.set(f"arrived/{rank}", "")
    store.wait([f"arrived/{each}" for each in range(meeting.size)], STARTING)
    backend = "nccl" if device.type == "cuda" else "gloo"
    dist.init_process_group(backend, None, PATIENCE, meeting.size, rank, store)


class _Objective(nn.Module):
    """DistributedDataParallel must see the whole of a forward pass, and a task's may be several."""

    def __init__(self, task: Task, network: nn.Module) -> None:
        super().__init__()
        self.task, self.network = task, network

    def forward(self, batch: Batch) -> tuple[Tensor, dict[str, Tensor]]:
        total, means = objective(self.task, self.network, batch)
        return total, {name: mean.detach() for name, mean in means.items()}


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
        total, means = self._parallel({k: t[start : max(end, start + 1)] for k, t in batch.items()})
        sums = torch.stack([mean.float() for mean in means.values()]) * share
        dist.all_reduce(sums)
        return total * (share * self.size), dict(zip(means, sums, strict=True))
