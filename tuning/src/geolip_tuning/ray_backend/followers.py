"""The other ranks of a run with `train.workers`, as Ray tasks beside the process that leads."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import ray
import torch
from ray.util.placement_group import PlacementGroup, placement_group
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from geolip_data import Dataset
from geolip_experiments.config import Config
from geolip_experiments.errors import TrainingError
from geolip_experiments.predictor import Predictor
from geolip_experiments.training import ranks
from geolip_experiments.training.loop import Trainer, describe_failure
from geolip_tuning.ray_backend.cluster import Cluster, claim_device


class Followers:
    """The ranks after 0, one in each other bundle of a placement group."""

    def __init__(self) -> None:
        self._tasks: list[Any] = []
        self._stopped = threading.Event()
        self._watcher = threading.Thread(target=self._watch, daemon=True)

    def start(
        self,
        group: PlacementGroup,
        device: torch.device,
        config: Config,
        checkpoint: bytes | None,
        shared: Any,
    ) -> None:
        """Make this process rank 0. `shared` refers to the data and the pretrained model."""
        saved = ray.put(checkpoint)

        def invite(meeting: ranks.Meeting) -> None:
            for rank in range(1, meeting.size):
                follow = _in_bundle(_follow, group, rank)
                cpus = group.bundle_specs[rank]["CPU"]
                self._tasks.append(follow.remote(meeting, rank, cpus, config, saved, shared))
            self._watcher.start()

        ranks.lead(ray.util.get_node_ip_address(), config.train.workers, device, invite)

    def failure(self, seconds: float = 3) -> BaseException | None:
        """What has ended another rank, if anything has. Rank 0 sees only a broken connection."""
        ray.wait(self._tasks, timeout=seconds)
        for task in ray.wait(self._tasks, num_returns=len(self._tasks), timeout=0)[0]:
            try:
                ray.get(task)
            except ray.exceptions.RayTaskError as error:
                return error.cause
            except ray.exceptions.RayError as error:
                return ConnectionError(f"Another of its workers died. {error}")
        return None

    def stop(self) -> None:
        self._stopped.set()
        if self._watcher.is_alive():
            self._watcher.join()
        ranks.leave()
        for task in self._tasks:
            ray.cancel(task, force=True)

    def _watch(self) -> None:
        while not self._stopped.wait(0.5):
            if self.failure(0):
                return ranks.abort()


@contextmanager
def leading(
    cluster: Cluster,
    config: Config,
    data: Dataset,
    pretrained: Predictor | None,
    checkpoint: bytes | None,
) -> Iterator[None]:
    """For a single run, which this process leads, on the resources of the first bundle."""
    group = placement_group(cluster.bundles, cluster.strategy)
    gpus = ray.get(_in_bundle(_gpu_ids, group, 0).remote())
    device = torch.device("cpu")
    if gpus and config.train.device != "cpu":
        from ray._private.accelerators import NvidiaGPUAcceleratorManager

        visible = NvidiaGPUAcceleratorManager.get_current_process_visible_accelerator_ids()
        device = torch.device("cuda", visible.index(str(gpus[0])) if visible else int(gpus[0]))
        torch.cuda.set_device(device)
    threads = torch.get_num_threads()
    torch.set_num_threads(max(1, int(cluster.per_trial["CPU"])))
    shared = ray.put((data, pretrained))
    followers = Followers()
    try:
        followers.start(group, device, config, checkpoint, shared)
        yield
    except RuntimeError:
        if cause := followers.failure():
            raise TrainingError(f"{describe_failure(cause)} --resume continues the run.") from None
        raise
    finally:
        followers.stop()
        ray.util.remove_placement_group(group)
        torch.set_num_threads(threads)


def _in_bundle(function: Any, group: PlacementGroup, index: int) -> Any:
    """As a task that takes the whole bundle, in a process that ends with it."""
    bundle = group.bundle_specs[index]
    return ray.remote(
        num_cpus=bundle["CPU"],
        num_gpus=bundle.get("GPU", 0),
        max_calls=1,
        max_retries=0,
        scheduling_strategy=PlacementGroupSchedulingStrategy(group, index),
    )(function)


def _gpu_ids() -> list[Any]:
    return ray.get_gpu_ids()


def _follow(
    meeting: ranks.Meeting,
    rank: int,
    cpus: float,
    config: Config,
    checkpoint: bytes | None,
    shared: Any,
) -> None:
    ranks.join(meeting, rank, claim_device(config, cpus))
    data, pretrained = shared
    Trainer(config, data, checkpoint=checkpoint, pretrained=pretrained).follow()
    ranks.leave()
