"""One step of the optimiser. It leaves its sums on the device, and never waits for them."""

from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor, nn

from geolip_data import Batch
from geolip_experiments.device import autocast
from geolip_experiments.tasks import Task
from geolip_experiments.training.execution import CompiledParts, Execution
from geolip_experiments.training.objective import objective
from geolip_experiments.training.optimizer import Optimizer
from geolip_experiments.training.replay import Replay
from geolip_experiments.training.sharing import SharedObjective


class Step:
    """Trains on one batch, in the quickest way that `Execution` allows."""

    def __init__(
        self, task: Task, network: nn.Module, optimizer: Optimizer, execution: Execution
    ) -> None:
        self.task, self.network, self.optimizer = task, network, optimizer
        self.device, self.train = optimizer.rate.device, task.config.train
        self.first_loss: Tensor | None = None
        self._execution = execution
        alone = self.train.workers == 1
        self._objective = (
            partial(objective, task, network) if alone else SharedObjective(task, network)
        )
        self._compiled = CompiledParts(network) if execution.compile else None
        self._totals: dict[str, Tensor] = {}
        self._used: set[str] = set()
        self._shapes: dict[str, torch.Size] = {}  # of the first full batch
        self.forget_graph()

    def __call__(self, batch: Batch, progress: float) -> None:
        self.optimizer.set_progress(progress)
        shapes = {name: tensor.shape for name, tensor in batch.items()}
        if not self._shapes and _rows(batch) == self.train.batch_size * self.train.accumulate:
            self._shapes = shapes
        if shapes != self._shapes:
            self._eager(batch)  # another shape is not worth another graph or compilation
            return
        (self._replay or self._whole)(batch)
        if self._replay and self._replay.graph is not None:
            self._used.add("graph")

    @property
    def mode(self) -> str:
        """What has taken effect: `eager`, `graph`, `compile` or `compile+graph`."""
        return "+".join(sorted(self._used)) or "eager"

    @property
    def notice(self) -> str:
        """What a user should hear once about the execution."""
        obstacle = self._replay and self._replay.obstacle
        replay = f"Training without a CUDA graph: {obstacle}." if obstacle else ""
        return f"{self._execution.notice} {replay}".strip()

    def forget_graph(self) -> None:
        """Call it after changing a number, such as a rate of dropout, that a graph would hold."""
        self._replay = Replay(self._whole, self.device) if self._execution.replay else None

    def take_totals(self) -> dict[str, float]:
        """The sums over rows since the last call."""
        totals = {name: total.item() for name, total in self._totals.items()}
        for total in self._totals.values():
            total.zero_()  # in place, since a graph adds to these very tensors
        return totals

    def state(self) -> dict[str, Tensor]:
        assert self.first_loss is not None
        return {"first_loss": self.first_loss} | {f"sum.{k}": t for k, t in self._totals.items()}

    def load(self, tensors: dict[str, Tensor]) -> None:
        own = {key.removeprefix("sum."): t.to(self.device, copy=True) for key, t in tensors.items()}
        self.first_loss, self._totals = own.pop("first_loss"), own

    def _whole(self, batch: Batch) -> None:
        if self._compiled is None:
            return self._eager(batch)
        try:
            with self._compiled.applied():
                self._eager(batch)
            self._used.add("compile")
        except torch._dynamo.exc.TorchDynamoException as error:
            cause = str(error).strip().splitlines()[0]
            notice = f"Training without compilation, which failed ({cause})."
            self._compiled, self._execution = None, self._execution._replace(notice=notice)
            self._eager(batch)

    def _eager(self, batch: Batch) -> None:
        self.optimizer.zero_grad()  # a failed recording leaves some behind
        for part in _parts(batch, self.train.batch_size):
            with autocast(self.device, self.train.precision):
                total, means = self._objective(part)
            (total * (_rows(part) / _rows(batch))).backward()
            for name, mean in means.items():
                if name not in self._totals:
                    self._totals[name] = torch.zeros((), device=self.device)
                self._totals[name].add_(mean.detach(), alpha=_rows(part))
            if self.first_loss is None:
                self.first_loss = means["loss"].detach().clone()
        self.optimizer.step()


def _rows(batch: Batch) -> int:
    return len(next(iter(batch.values())))


def _parts(batch: Batch, size: int) -> Iterator[Batch]:
    for start in range(0, _rows(batch), size):
        yield {key: tensor[start : start + size] for key, tensor in batch.items()}
