"""Starting or joining Ray. Nothing else in the lab does either."""

import logging
import os
import secrets
import socket
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from geolip_experiments.config import Config
from geolip_experiments.errors import UserError

T = TypeVar("T")

# Ray reads these as it is imported.
_ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # or `uv run` uploads the working directory to workers
}


@contextmanager
def private_ray() -> Iterator[None]:
    """Ray nodes started in this block listen on loopback only, and contact no other host.

    Stock Ray starts an API server even without a dashboard, and that process requests the
    metadata addresses of cloud providers. Tune does not need it.
    """
    os.environ.update(_ENVIRONMENT, RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")
    from ray._private import node, ray_constants

    _make_token()
    # Reading them first raises if a later Ray has moved either.
    before = node.Node.start_api_server, ray_constants.ENABLE_RAY_CLUSTER
    node.Node.start_api_server = lambda *_, **__: None  # type: ignore[method-assign]
    ray_constants.ENABLE_RAY_CLUSTER = False  # in case Ray was imported before us
    try:
        yield
    finally:
        node.Node.start_api_server, ray_constants.ENABLE_RAY_CLUSTER = before  # type: ignore[method-assign]


class Cluster:
    """What each trial asks of the connected cluster, and how many fit."""

    def __init__(self, config: Config, may_grow: bool) -> None:
        sweep, device = config.sweep, config.train.device
        if device not in ("auto", "cpu", "cuda"):
            raise UserError(f"In a sweep, train.device is auto, cpu or cuda, and not {device}.")
        nodes, gpus = _nodes(), sweep.gpus_per_trial
        if gpus is None:
            present = any(node.get("GPU") for node in nodes)
            gpus = float(device == "cuda" or (device == "auto" and present))
        self.per_trial = {"CPU": sweep.cpus_per_trial} | ({"GPU": gpus} if gpus else {})
        self._parallel, self._counted_at = sweep.parallel, time.monotonic()
        self._fit = sum(map(self._count_on, nodes))
        if not self._fit and not (may_grow and sweep.parallel):
            most = {kind: max(node.get(kind, 0) for node in nodes) for kind in ("CPU", "GPU")}
            raise UserError(
                f"Each trial asks for {sweep.cpus_per_trial:g} CPUs and {gpus:g} GPUs, but the "
                f"most available on a node is {most['CPU']:g} CPUs and {most['GPU']:g} GPUs. "
                "Lower sweep.cpus_per_trial or sweep.gpus_per_trial."
            )
        if self._parallel and not may_grow:
            self._parallel = min(self._parallel, self._fit)

    def slots(self) -> int:
        """Trials to have under way now. With every node gone, one waits for the next to join."""
        if time.monotonic() - self._counted_at > 2:
            self._fit, self._counted_at = sum(map(self._count_on, _nodes())), time.monotonic()
        return self._parallel or max(1, self._fit)

    def call(self, function: Callable[[], T]) -> T:
        """Call it as a trial would be run, in a process that then ends and frees its GPU."""
        import ray

        cpus, gpus = self.per_trial["CPU"], self.per_trial.get("GPU", 0)
        remote: Any = ray.remote(num_cpus=cpus, num_gpus=gpus, max_calls=1)(_call_with)
        try:
            return ray.get(remote.remote(function, cpus, gpus))
        except ray.exceptions.RayTaskError as error:
            raise error.cause from None

    def _count_on(self, node: dict[str, float]) -> int:
        fit = int(node.get("CPU", 0) / self.per_trial["CPU"] + 1e-6)
        if share := self.per_trial.get("GPU"):  # a trial cannot straddle two GPUs
            fit = min(fit, int(node.get("GPU", 0)) * int(1 / share + 1e-6))
        return fit


@contextmanager
def connect(config: Config, address: str | None) -> Iterator[Cluster]:
    """Join the cluster at `address`, or start one. A Ray already running is used as it is."""
    os.environ.update(_ENVIRONMENT)
    if address:
        _check_listening(address)
    else:
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    import ray

    if ray.is_initialized():
        yield Cluster(config, may_grow=True)
        return
    try:
        if address:
            try:
                ray.init(address, logging_level=logging.CRITICAL, log_to_driver=False)
            except (ConnectionError, ray.exceptions.RayError) as error:
                raise UserError(f"Cannot join the Ray cluster at {address}: {error}") from None
        else:
            with private_ray():
                ray.init(
                    "local",
                    include_dashboard=False,
                    logging_level=logging.CRITICAL,
                    log_to_driver=False,
                )
        yield Cluster(config, may_grow=bool(address))
    finally:
        ray.shutdown()


def _make_token() -> None:
    """The file that Ray would make on its first start, when it also logs a line to the terminal."""
    folder = Path.home() / ".ray"
    with suppress(OSError):  # there is one already, or Ray will say what is wrong
        folder.mkdir(mode=0o700, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=folder, buffering=0) as draft:
            draft.write(secrets.token_hex(32).encode())
            os.link(draft.name, folder / "auth_token")


def _call_with(function: Callable[[], T], cpus: float, gpus: float) -> T:
    import torch

    if not gpus:
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    torch.set_num_threads(max(1, int(cpus)))
    return function()


def lost_nodes() -> int:
    import ray

    return sum(not node["Alive"] for node in ray.nodes())


def _nodes() -> list[dict[str, float]]:
    import ray

    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


def _check_listening(address: str) -> None:
    """Ray itself would retry a wrong address for minutes."""
    host, _, port = address.rpartition(":")
    if address == "auto":
        return
    if "/" in address or not port.isdigit():
        raise UserError(f"--address is `auto` or the head node's HOST:PORT, not {address}.")
    try:
        socket.create_connection((host.strip("[]"), int(port)), timeout=5).close()
    except (OSError, OverflowError) as error:
        raise UserError(f"No Ray cluster answers at {address}: {error}") from None
