"""How the processes that train one model meet, and how they part."""

import os
import socket
import sys
import threading
import time
from collections.abc import Callable
from datetime import timedelta
from ipaddress import ip_address
from typing import NamedTuple

import torch
import torch.distributed as dist

PATIENCE = timedelta(hours=2)  # the others wait in their next step while rank 0 scores
STARTING = timedelta(minutes=5)

_aborted = threading.Event()


class Meeting(NamedTuple):
    """Where rank 0 waits for the others."""

    host: str
    port: int
    size: int


def lead(host: str, size: int, device: torch.device, invite: Callable[[Meeting], None]) -> None:
    """Become rank 0. `invite` must have each other rank call `join`."""
    _aborted.clear()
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
    """NCCL takes a group down only when all ranks do so, which the others do after the last step.
    If they have not come that far, rank 0 aborts the group."""
    if not dist.is_initialized():
        return
    store = _group().get_group_store()
    if dist.get_rank():
        store.add("finished", 1)
    elif store.add("finished", 0) < dist.get_world_size() - 1:
        abort()
    dist.destroy_process_group()


def abort() -> None:
    """From any thread of rank 0: stop waiting for the others. NCCL cannot tell that one died."""
    if not _aborted.is_set():
        _aborted.set()
        if dist.is_initialized() and dist.get_backend() == "nccl":
            _group().abort()


def check_intact(device: torch.device) -> None:
    """An aborted exchange ends with arbitrary gradients, so nothing after it may be kept."""
    torch.get_device_module(device).synchronize(device)
    if _aborted.is_set():
        raise RuntimeError("The group of workers was aborted.")


def _group() -> dist.ProcessGroup:
    assert dist.group.WORLD
    return dist.group.WORLD


def _start(store: dist.Store, meeting: Meeting, rank: int, device: torch.device) -> None:
    if ip_address(meeting.host).is_loopback:
        for name in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
            os.environ.setdefault(name, "lo0" if sys.platform == "darwin" else "lo")
    os.environ["TORCH_NCCL_ASYNC_ERROR_HANDLING"] = "0"  # or torch ends the process with no cause
    backend, own = "gloo", None
    if device.type == "cuda":
        index = torch.cuda.current_device() if device.index is None else device.index
        backend, own = "nccl", torch.device("cuda", index)
        torch.cuda.synchronize(own)  # a rank that lacks the memory fails here, where it is noticed
    store.add("arrived", 1)
    deadline = time.monotonic() + STARTING.total_seconds()
    while store.add("arrived", 0) < meeting.size:
        if _aborted.wait(0.05) or time.monotonic() > deadline:
            raise RuntimeError("Not all of the workers have started.")
    dist.init_process_group(backend, None, PATIENCE, meeting.size, rank, store, device_id=own)
