"""Starting or joining Ray for a sweep, and what its trials ask of it."""

import logging
import os
import platform
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

import torch

from geolip_experiments.config import Config
from geolip_experiments.device import USE_THE_CPU, cuda_problem, pick_device
from geolip_experiments.errors import UserError
from geolip_tuning.ray_backend.guard import make_token, offered, private_ray, shut_down, started
from geolip_tuning.ray_backend.head import check_head

T = TypeVar("T")


class Cluster:
    """What each trial asks of the connected cluster, and how many fit."""

    def __init__(self, config: Config, may_grow: bool) -> None:
        sweep, device = config.sweep, config.train.device
        if device.startswith("cuda:"):
            raise UserError(f"In a sweep, train.device is not {device}: set CUDA_VISIBLE_DEVICES.")
        nodes, gpus = _nodes(), sweep.gpus_per_trial
        if gpus is None:
            present = any(node.get("GPU") for node in nodes)
            gpus = float(device == "cuda" or (device == "auto" and present))
        self.per_trial = {"CPU": sweep.cpus_per_trial} | ({"GPU": gpus} if gpus else {})
        self.bundles = [self.per_trial] * config.train.workers
        """One for each of a trial's processes."""
        self.strategy = "PACK" if sweep.span_nodes else "STRICT_PACK"
        self._config, self._counted_at = config, time.monotonic()
        self.is_this_cpu = not (may_grow or gpus or torch.cuda.is_available())
        self._parallel = sweep.parallel or (1 if device == "mps" else None)
        self._fit = self._count(nodes)
        if len(self.bundles) > 1 and 0 < gpus < 1 and device != "cpu":
            raise UserError("With train.workers, each takes a whole GPU: unset gpus_per_trial.")
        if not self._fit and not (may_grow and sweep.parallel):
            raise UserError(self._shortage(nodes))
        if gpus and self._fit and device != "cpu":
            self.call(bool)  # which refuses a GPU that torch cannot use
        if self._parallel and not may_grow:
            self._parallel = min(self._parallel, self._fit)

    def slots(self) -> int:
        """Trials to have under way now. With every node gone, one waits for the next to join."""
        if time.monotonic() - self._counted_at > 2:
            self._fit, self._counted_at = self._count(_nodes()), time.monotonic()
        return self._parallel or max(1, self._fit)

    def call(self, function: Callable[[], T]) -> T:
        """Call it as a trial would be run, in a process that then ends and frees its GPU."""
        import ray

        cpus, gpus = self.per_trial["CPU"], self.per_trial.get("GPU", 0)
        if self.is_this_cpu:  # which spares the seconds that a new process takes
            threads = torch.get_num_threads()
            torch.set_num_threads(max(1, int(cpus)))
            try:
                return function()
            finally:
                torch.set_num_threads(threads)
        remote: Any = ray.remote(num_cpus=cpus, num_gpus=gpus, max_calls=1)(_call_with)
        try:
            return ray.get(remote.remote(function, self._config, cpus))
        except ray.exceptions.RayTaskError as error:
            raise error.cause from None

    def _count(self, nodes: list[dict[str, float]]) -> int:
        rooms = [self._count_on(node) for node in nodes]
        rooms = [sum(rooms)] if self._config.sweep.span_nodes else rooms
        return sum(room // len(self.bundles) for room in rooms)

    def _shortage(self, nodes: list[dict[str, float]]) -> str:
        asked = f"{self.per_trial['CPU']:g} CPUs and {self.per_trial.get('GPU', 0):g} GPUs"
        if room := sum(map(self._count_on, nodes)):
            if room >= (workers := len(self.bundles)):
                return (
                    f"train.workers is {workers}, and no one node has room for them. Between "
                    "nodes, their connections do not use the cluster's token. If you trust the "
                    "network, set sweep.span_nodes=true."
                )
            return f"train.workers is {workers}, and only {room} fit when each takes {asked}."
        most = {kind: max(node.get(kind, 0) for node in nodes) for kind in ("CPU", "GPU")}
        return (
            f"Each trial asks for {asked}, but the most available on a node is {most['CPU']:g} "
            f"CPUs and {most['GPU']:g} GPUs. Lower sweep.cpus_per_trial or sweep.gpus_per_trial."
        )

    def _count_on(self, node: dict[str, float]) -> int:
        fit = int(node.get("CPU", 0) / self.per_trial["CPU"] + 1e-6)
        if share := self.per_trial.get("GPU"):  # a trial cannot straddle two GPUs
            fit = min(fit, int(node.get("GPU", 0)) * int(1 / share + 1e-6))
        return fit


@contextmanager
def connect(config: Config, address: str | None) -> Iterator[Cluster]:
    with ray_session(address) as may_grow:
        yield Cluster(config, may_grow)


@contextmanager
def ray_session(address: str | None) -> Iterator[bool]:
    """Join the cluster at `address` or `$RAY_ADDRESS`, or else start one, as `local` always does.
    A Ray already running is used as it is. Gives whether the cluster is someone else's."""
    address = address or os.environ.get("RAY_ADDRESS") or "local"
    with private_ray():
        import ray
    if ray.is_initialized():
        yield True
        return
    init = partial(ray.init, address, logging_level=logging.CRITICAL, log_to_driver=False)
    try:
        with private_ray():
            if address == "local":
                make_token()
                started(partial(init, include_dashboard=False, **offered()), ray.shutdown)
            else:
                _join(init, address)
        yield address != "local"
    finally:
        shut_down()


def _join(init: Callable[[], object], address: str) -> None:
    import ray

    try:
        if address != "auto":
            check_head(address)
        init()
    except (ConnectionError, RuntimeError, ray.exceptions.RayError) as error:
        hint = " The sweep must run on one of its nodes." if error.__cause__ else ""
        raise UserError(f"Cannot join the Ray cluster at {address}: {error}.{hint}") from None
    if address == "auto":
        check_head(ray.get_runtime_context().gcs_address)


def claim_device(config: Config, cpus: float) -> torch.device:
    """In a worker: keep to the CPUs and GPUs that Ray gave it, and never idle on such a GPU."""
    import ray

    torch.set_num_threads(max(1, int(cpus)))
    if not ray.get_gpu_ids():
        os.environ["CUDA_VISIBLE_DEVICES"] = ""  # the GPUs here belong to other trials
    elif config.train.device != "cpu" and (problem := cuda_problem()):
        raise UserError(f"Ray finds a GPU on {platform.node()}, but {problem}\n{USE_THE_CPU}")
    return pick_device(config.train.device)


def _call_with(function: Callable[[], T], config: Config, cpus: float) -> T:
    claim_device(config, cpus)
    return function()


def lost_nodes() -> int:
    import ray

    return sum(not node["Alive"] for node in ray.nodes())


def _nodes() -> list[dict[str, float]]:
    import ray

    return [node["Resources"] for node in ray.nodes() if node["Alive"]]
