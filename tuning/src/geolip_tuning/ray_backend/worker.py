"""A trial as Ray runs it. All that a worker needs arrives through Ray, and it writes nothing."""

import gc
import os
import platform
import time
import traceback
from typing import Any

import ray
from ray import tune

from geolip_experiments.config import Config
from geolip_experiments.device import is_device_fault, release_device
from geolip_experiments.errors import TrainingError
from geolip_experiments.training.loop import Trainer, describe_failure
from geolip_experiments.training.progress import pace
from geolip_tuning.ray_backend.cluster import claim_device
from geolip_tuning.ray_backend.followers import Followers
from geolip_tuning.scheduling.update import Update

TURN = 2  # seconds of training between two updates


class Worker(tune.Trainable):
    """Reused from trial to trial, which spares each a new process and a copy of the data."""

    def setup(self, config: dict[str, Any]) -> None:
        gc.set_threshold(700, 10, 1000)  # a full collection walks all that torch has imported
        self._reference: Any = None
        self._trainer: Trainer | None = None
        self._followers: Followers | None = None
        self._damaged = self._has_asked = False

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.cleanup()
        release_device()
        self._has_asked = False
        return not self._damaged

    def cleanup(self) -> None:
        self._trainer = None
        if self._followers:
            self._followers.stop()
            self._followers = None

    def assign(
        self,
        config: Config,
        checkpoint: bytes | None,
        shared: list[Any],
        cpus: float,
        seconds: float,
        rungs: list[int],
    ) -> None:
        """The driver's answer to the first step. The trial may take `seconds`, and may be paused
        after the epochs in `rungs`."""
        self._rungs = rungs
        self._assignment = config, checkpoint, shared[0], cpus
        self._deadline = time.monotonic() + seconds

    def step(self) -> dict[str, Update]:
        if not self._has_asked:
            self._has_asked = True
            return {"update": Update(worker=ray.get_runtime_context().current_actor)}
        update = Update()
        try:
            if self._trainer is None:
                self._trainer = self._begin(update)
            self._advance(self._trainer, update)
        except Exception as raised:
            error = (self._followers and self._followers.failure()) or raised
            update.failure = describe_failure(error)
            if not isinstance(error, TrainingError):
                update.tags["traceback"] = traceback.format_exc()[-6000:]
            lost_a_rank = error is not raised and isinstance(error, ConnectionError)
            self._damaged = update.device_fault = is_device_fault(error) or lost_a_rank
        return {"update": update}

    def _begin(self, update: Update) -> Trainer:
        config, checkpoint, reference, cpus = self._assignment
        del self._assignment
        device = claim_device(config, cpus)
        if reference != self._reference:
            self._shared, self._reference = ray.get(reference), reference
        if config.train.workers > 1:
            group: Any = ray.util.get_current_placement_group()
            self._followers = Followers()
            self._followers.start(group, device, config, checkpoint, reference)
        data, pretrained = self._shared
        trainer = Trainer(config, data, checkpoint=checkpoint, pretrained=pretrained)
        update.parameters = sum(p.numel() for p in trainer.network.parameters())
        update.tags = {
            "device": str(trainer.device),
            "worker.host": platform.node(),
            "worker.node": ray.get_runtime_context().get_node_id(),
            "worker.gpus": ",".join(map(str, ray.get_gpu_ids())),
            "worker.pid": str(os.getpid()),
        }
        return trainer

    def _advance(self, trainer: Trainer, update: Update) -> None:
        if not trainer.finished:
            update.report = trainer.advance(min(TURN, self._deadline - time.monotonic()))
        update.out_of_time = time.monotonic() >= self._deadline and not trainer.finished
        if update.out_of_time and not update.report:
            update.report = trainer.end_epoch()
        update.tags["execution"], update.notice = trainer.step.mode, trainer.step.notice
        update.pace = pace(trainer)
        if trainer.finished or update.out_of_time:
            update.finished, update.weights = True, trainer.best_model().to_bytes()
        elif trainer.checkpoint_due or (update.report and update.report.epoch in self._rungs):
            update.checkpoint = trainer.checkpoint()
