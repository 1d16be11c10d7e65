"""A trial as Ray runs it. All that a worker needs arrives through Ray, and it writes nothing."""

import os
import platform
import traceback
from dataclasses import dataclass, field
from typing import Any

import ray
import torch
from ray import tune

from geolip_experiments.config import Config
from geolip_experiments.errors import TrainingError
from geolip_experiments.training.execution import release_device
from geolip_experiments.training.history import EpochMetrics
from geolip_experiments.training.loop import Trainer, describe_failure


@dataclass
class Update:
    """What one step of a trial sends to the driver."""

    report: EpochMetrics | None = None
    checkpoint: bytes | None = None
    finished: bool = False
    weights: bytes | None = None
    failure: str = ""
    device_fault: bool = False
    """The failure may be the worker's, and not the trial's."""
    notice: str = ""
    parameters: int | None = None
    tags: dict[str, str] = field(default_factory=dict)


class Worker(tune.Trainable):
    """Reused from trial to trial, which spares each a new process and a copy of the data."""

    def setup(self, config: dict[str, Any]) -> None:
        if not ray.get_gpu_ids():
            os.environ["CUDA_VISIBLE_DEVICES"] = ""  # the GPUs here belong to other trials
        self._reference: Any = None
        self._trainer: Trainer | None = None
        self._damaged = False

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self._trainer = None
        release_device()
        return not self._damaged

    def assign(
        self, config: Config, checkpoint: bytes | None, shared: list[Any], cpus: float
    ) -> None:
        """Called by the driver before the trial's first step."""
        self._assignment = config, checkpoint, shared[0]
        torch.set_num_threads(max(1, int(cpus)))

    def step(self) -> dict[str, Update]:
        update = Update()
        try:
            self._advance(update)
        except Exception as error:
            update.failure = describe_failure(error)
            if not isinstance(error, TrainingError):
                update.tags["traceback"] = traceback.format_exc()[-6000:]
            # After an error on the device, every later call in this process would fail too.
            self._damaged = update.device_fault = isinstance(error, torch.AcceleratorError)
        return {"update": update}

    def _advance(self, update: Update) -> None:
        if self._trainer is None:
            config, checkpoint, reference = self._assignment
            del self._assignment
            if reference != self._reference:
                self._shared, self._reference = ray.get(reference), reference
            data, pretrained = self._shared
            self._trainer = Trainer(config, data, checkpoint=checkpoint, pretrained=pretrained)
            update.parameters = sum(p.numel() for p in self._trainer.network.parameters())
            update.tags = {
                "device": str(self._trainer.device),
                "worker.host": platform.node(),
                "worker.node": ray.get_runtime_context().get_node_id(),
                "worker.gpus": ",".join(map(str, ray.get_gpu_ids())),
                "worker.pid": str(os.getpid()),
            }
        trainer = self._trainer
        update.report = next(trainer.epochs(), None)
        update.tags["execution"], update.notice = trainer.step.mode, trainer.step.notice
        if trainer.finished:
            update.finished, update.weights = True, trainer.best_model().to_bytes()
        elif trainer.checkpoint_due:
            update.checkpoint = trainer.checkpoint()
