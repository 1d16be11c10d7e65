"""The training loop. A single run, a sweep's trial and a benchmark all consume it."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict

import numpy as np
import torch

from geolip_data import Dataset
from geolip_experiments import archive
from geolip_experiments.config import Config
from geolip_experiments.errors import TrainingError
from geolip_experiments.tasks import make_task
from geolip_experiments.trained import TrainedModel, rows_fingerprint
from geolip_experiments.training.averaging import Average
from geolip_experiments.training.balancer import Balancer
from geolip_experiments.training.device import pick_device
from geolip_experiments.training.execution import choose
from geolip_experiments.training.history import EpochMetrics, best_epoch, merit
from geolip_experiments.training.optimizer import Optimizer
from geolip_experiments.training.probing import Prober
from geolip_experiments.training.step import Step

EXPLODED = 100  # times the loss of the first batch


class Trainer:
    """Trains one config, an epoch at a time.

    All randomness in an epoch derives from the seed and the epoch's number, so a checkpoint needs
    no generator state, and a resumed run repeats an unbroken one.
    """

    def __init__(
        self,
        config: Config,
        data: Dataset,
        *,
        checkpoint: bytes | None = None,
        pretrained: TrainedModel | None = None,
    ) -> None:
        assert data.train
        self.task = make_task(config, data.info)
        self.config = config = self.task.config
        self.device = pick_device(config.train.device)
        self.train_split = data.train.to(self.device)
        self.val_split = data.val.to(self.device) if data.val else None
        self.val_fingerprint = rows_fingerprint(data)

        self._seed(0)
        self.network = self.task.network()
        if pretrained:
            pretrained.initialise(self.task, self.network)
        self.network.to(self.device)
        train = config.train
        self.optimizer = Optimizer(self.network, train)
        self.average = Average(self.network, train.average) if train.average else None
        self._scored = self.average.network if self.average else self.network
        self._steps = math.ceil(len(data.train) / (train.batch_size * train.accumulate))
        execution = choose(train.execution, self.device, self._steps * train.epochs)
        self.step = Step(self.task, self.network, self.optimizer, execution)
        probed = self.val_split or self.train_split
        self.prober = Prober(self.task, self.network, self.train_split, probed)
        self.balancer = Balancer(config, self.network, self.optimizer) if train.balancer else None

        self.history: list[EpochMetrics] = []
        self._best_weights: archive.Tensors = {}
        self._saved_at = time.monotonic()
        if checkpoint:
            self._restore(checkpoint)

    @property
    def finished(self) -> bool:
        done, train = len(self.history), self.config.train
        stale = done - self.history[-1].metrics["best/epoch"] if done else 0
        return done >= train.epochs or stale >= (train.patience or math.inf)

    def epochs(self, on_step: Callable[[float], None] | None = None) -> Iterator[EpochMetrics]:
        """Train to the end. `on_step` hears how many epochs are done, as a fraction."""
        while not self.finished:
            epoch, start = len(self.history) + 1, time.perf_counter()
            self.prober.mark()
            metrics = self._fit(epoch, on_step) | self._validate()
            self._check_finite(epoch, metrics)
            metrics |= self._keep_best(epoch, metrics) | self.prober.measure()
            if self.balancer:
                level = self.history[-1].metrics["balancer/level"] if self.history else 0
                history = [*self.history, EpochMetrics(epoch, metrics, 0)]
                metrics |= self.balancer.act(history, self.prober.train_batch)
                if metrics["balancer/level"] != level:
                    self.step.forget_graph()
            seconds = time.perf_counter() - start
            before = self.history[-1].metrics["time/total_seconds"] if self.history else 0
            metrics |= {"time/epoch_seconds": seconds, "time/total_seconds": before + seconds}
            self.history.append(EpochMetrics(epoch, metrics, time.time_ns() // 1_000_000))
            yield self.history[-1]

    def best_model(self) -> TrainedModel:
        best = best_epoch(self.history).metrics
        scores = {key: value for key, value in best.items() if key.startswith("val/")}
        return TrainedModel(
            self.config, self.task.info, self._best_weights, scores, self.val_fingerprint
        )

    @property
    def checkpoint_due(self) -> bool:
        """Small models are saved every two seconds, and large ones about once a minute."""
        megabytes = 16 * sum(parameter.numel() for parameter in self.optimizer.parameters) / 1e6
        return time.monotonic() - self._saved_at >= min(60, max(2, megabytes / 2))

    def checkpoint(self) -> bytes:
        self._saved_at = time.monotonic()
        header = {"history": [asdict(report) for report in self.history]}
        groups = {
            "network": self.network.state_dict(),
            "best": self._best_weights,
            "optimizer": self.optimizer.state(),
            "average": self.average.network.state_dict() if self.average else {},
        }
        return archive.pack(header, groups)

    def _restore(self, checkpoint: bytes) -> None:
        header, groups = archive.unpack(checkpoint, "The checkpoint")
        self.history = [EpochMetrics(**report) for report in header["history"]]
        self.step.first_loss = torch.tensor(self.history[0].metrics["train/initial_loss"])
        self._best_weights = groups["best"]
        self.network.load_state_dict(groups["network"])
        self.optimizer.load(groups["optimizer"])
        if self.average:
            self.average.network.load_state_dict(groups["average"])
        if self.balancer:
            self.balancer.regularise(self.history[-1].metrics["balancer/level"])

    def _seed(self, epoch: int) -> torch.Generator:
        """Seed torch, and return the batch order's own generator: the same for every model."""
        noise, order = np.random.SeedSequence([self.config.seed, epoch]).generate_state(2).tolist()
        torch.manual_seed(noise)
        return torch.Generator().manual_seed(order)

    def _fit(self, epoch: int, on_step: Callable[[float], None] | None) -> dict[str, float]:
        train, steps = self.config.train, self._steps
        batches = self.train_split.batches(train.batch_size * train.accumulate, self._seed(epoch))
        self.network.train()
        for index, batch in enumerate(batches):
            self.step(batch, (epoch - 1 + (index + 0.5) / steps) / train.epochs)
            if self.average:
                self.average.update((epoch - 1) * steps + index + 1)
            if on_step:
                on_step(epoch - 1 + (index + 1) / steps)
        totals = self.step.take_totals()
        metrics = {f"train/{name}": total / len(self.train_split) for name, total in totals.items()}
        assert self.step.first_loss is not None
        metrics["train/initial_loss"] = self.step.first_loss.item()
        return metrics | {"train/lr": self.optimizer.rate.item()}

    @torch.no_grad()
    def _validate(self) -> dict[str, float]:
        if self.val_split is None:
            return {}
        batch_size = self.config.train.batch_size
        scores = self.task.score(self._scored.eval(), self.val_split.batches(batch_size))
        return {f"val/{name}": value for name, value in scores.items()}

    def _check_finite(self, epoch: int, metrics: dict[str, float]) -> None:
        ceiling = EXPLODED * max(1.0, metrics["train/initial_loss"])
        for key in filter(
            metrics.__contains__, ("train/loss", "val/loss", f"val/{self.task.metric}")
        ):
            if not math.isfinite(metrics[key]) or (key == "train/loss" and metrics[key] > ceiling):
                raise TrainingError(
                    f"Diverged: {key} is {metrics[key]:.3g} in epoch {epoch}. "
                    f"Try a train.lr below {self.config.train.lr:.3g}."
                )

    def _keep_best(self, epoch: int, metrics: dict[str, float]) -> dict[str, float]:
        """Without a validation split, the latest epoch counts as the best."""
        name, maximize = self.task.metric, self.task.maximize
        if self.history and self.val_split:
            last = self.history[-1].metrics
            best = merit(last[f"best/{name}"], last["best/loss"], maximize)
            if best <= merit(metrics[f"val/{name}"], metrics["val/loss"], maximize):
                return {key: value for key, value in last.items() if key.startswith("best/")}
        self._best_weights = {key: t.clone() for key, t in self._scored.state_dict().items()}
        names = self.task.metrics if self.val_split else ()
        scores = {f"best/{name}": metrics[f"val/{name}"] for name in names}
        return scores | {"best/epoch": epoch}


def saved_history(checkpoint: bytes, what: str) -> list[EpochMetrics]:
    return [EpochMetrics(**report) for report in archive.read_header(checkpoint, what)["history"]]


def describe_failure(error: Exception) -> str:
    """Why training stopped, as `KIND: DETAIL`."""
    if isinstance(error, TrainingError):
        return str(error)
    if isinstance(error, torch.OutOfMemoryError | MemoryError) or "allocate memory" in str(error):
        return (
            "Out of memory: lower train.batch_size and raise train.accumulate, use a smaller "
            f"model, or on a GPU set train.execution=eager. {error}"
        )
    return f"{type(error).__name__}: {error}"
