"""The training loop. A single run, a sweep's trial and a benchmark all consume it."""

import math
import statistics
import time
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.swa_utils import AveragedModel

from geolip_data import Batch, Dataset
from geolip_experiments import archive
from geolip_experiments.config import Config, override
from geolip_experiments.device import (
    check_fits,
    pick_device,
    random_state,
    set_random_state,
)
from geolip_experiments.errors import TrainingError
from geolip_experiments.history import STEP, EpochMetrics, best_epoch, merit
from geolip_experiments.migrations.weights import migrate_checkpoint
from geolip_experiments.predictor import Predictor, rows_of_model, with_ids
from geolip_experiments.tasks import (
    HeldOut,
    PredictorTask,
    Task,
    make_task,
    network_of,
    pooled,
    score_of,
)
from geolip_experiments.training import ranks
from geolip_experiments.training.balancer import Balancer
from geolip_experiments.training.execution import choose
from geolip_experiments.training.objective import balanced_weights
from geolip_experiments.training.optimizer import Optimizer
from geolip_experiments.training.probing import Prober
from geolip_experiments.training.schedule import Schedule
from geolip_experiments.training.step import Step
from geolip_experiments.training.system import Meter
from geolip_model.scaling import RateFactor, maximal_update

EXPLODED = 100  # times the loss of the first batch


class Trainer:
    """Trains one config, and can stop after any step.

    Each pass over the data is seeded by its number, and a checkpoint within a pass holds the random
    state. So a resumed run repeats an unbroken one. With `train.workers`, the process must have
    joined the others first.
    """

    def __init__(
        self,
        config: Config,
        data: Dataset,
        *,
        checkpoint: bytes | None = None,
        pretrained: Predictor | None = None,
        is_fold: bool = False,
    ) -> None:
        assert data.train
        self.task = make_task(config, data.info)
        self.config = config = self.task.config
        self.device = pick_device(config.train.device)
        self._data = data
        self.train_split = data.train.to(self.device)
        self.val_split = data.val.to(self.device) if data.val else None
        self._scored_on, own = rows_of_model(config, data)
        self._lineage = own + (pretrained.lineage if pretrained else ())
        self._probes = not is_fold or config.train.balancer

        check_fits(self.task.count_parameters(), self.device)
        if config.train.class_weight:
            self.task.class_weights = balanced_weights(data).to(self.device)

        self.schedule = Schedule(config.train, len(data.train))
        steps = self.schedule.steps if self.schedule.in_steps else None
        whole = {"data.folds": None, "train.patience": None, "train.steps": steps}
        self.folds = [
            Trainer(override(config, whole), fold, pretrained=pretrained, is_fold=True)
            for fold in data.folds
        ]
        """They train in step with this one, and give its validation score."""

        torch.manual_seed(self._seeds(0)[0])
        self.network = network_of(self.task)
        factors = _parametrise(self.task, self.network)
        if pretrained:
            pretrained.initialise(self.task, self.network)
        self.network.load_state_dict(data.start, strict=False)
        self.network.to(self.device)
        train = config.train
        self.optimizer = Optimizer(self.network, train, factors)
        self.average: AveragedModel | None = None
        if train.average:  # of running statistics too, so that they match the weights
            self.average = AveragedModel(self.network, multi_avg_fn=self._trail, use_buffers=True)
            self.average.n_averaged = torch.tensor(1)  # or its first update would only copy
        self._scored = self.average.module if self.average else self.network
        capturable = self.task.capturable and self.task.plugins.capturable
        execution = choose(train, self.device, self.schedule.steps, capturable)
        self.step = Step(self.task, self.network, self.optimizer, execution)
        probed = self.val_split or self.train_split
        self.prober = Prober(self.task, self.network, self.train_split, probed)
        self.balancer = Balancer(config, self.network, self.optimizer) if train.balancer else None

        self.history: list[EpochMetrics] = []
        self._meter = Meter(self.device)
        self.steps_done = 0
        self._epoch_seconds, self._epoch_rows = 0.0, 0  # of the epoch under way
        self._batches: Iterator[Batch] | None = None
        self._random = random_state(self.device)
        self._best_weights: archive.Tensors = {}
        self._held_out: HeldOut | None = None  # of the last scoring
        self._calibration: Mapping[str, Any] = {}
        self._best: tuple[HeldOut | None, Mapping[str, Any]] = None, {}
        self._saved_at = time.monotonic()
        if checkpoint:
            self._restore(checkpoint)

    @property
    def finished(self) -> bool:
        done, patience = len(self.history), self.config.train.patience or math.inf
        stale = done - self.history[-1].metrics["best/epoch"] if done else 0
        return not self._epoch_rows and (
            self.steps_done >= self.schedule.steps or stale >= patience
        )

    @property
    def seconds(self) -> float:
        """Spent on the run so far, over all of its launches."""
        before = self.history[-1].metrics["time/total_seconds"] if self.history else 0
        return before + self._epoch_seconds

    def epochs(self) -> Iterator[EpochMetrics]:
        """Train to the end."""
        while not self.finished:
            if report := self.advance():
                yield report

    def advance(self, seconds: float = math.inf) -> EpochMetrics | None:
        """Train to the end of the epoch and report on it, or stop once `seconds` have passed."""
        start = time.perf_counter()
        if not self._epoch_rows:
            self.prober.mark()
        self.network.train()
        set_random_state(self._random, self.device)
        while not (ended := self._epoch_is_over()):
            self._train_step()
            if not (ended := self._epoch_is_over()) and time.perf_counter() - start >= seconds:
                break
        if self.config.train.workers > 1:
            ranks.check_intact(self.device)
        elif self.device.type == "cuda":  # or the steps that are still queued are on no clock
            torch.cuda.synchronize(self.device)
        self._random = random_state(self.device)
        self._epoch_seconds += time.perf_counter() - start
        return self.end_epoch() if ended else None

    def follow(self) -> None:
        """Train to the last step without scoring, as every rank but 0 does."""
        self.network.train()
        while self.steps_done < self.schedule.steps:
            self._train_step()
        ranks.check_intact(self.device)

    def end_epoch(self) -> EpochMetrics:
        """Score the model as it is now."""
        epoch, start = len(self.history) + 1, time.perf_counter()
        metrics = self._training_metrics() | self._validate()
        self._check_finite(epoch, metrics)
        metrics |= self._keep_best(epoch, metrics) | (self.prober.measure() if self._probes else {})
        if self.balancer:
            level = self.history[-1].metrics["balancer/level"] if self.history else 0
            history = [*self.history, EpochMetrics(epoch, metrics, 0)]
            progress = self.steps_done / self.schedule.steps
            metrics |= self.balancer.act(history, self.prober.train_batch, progress)
            if metrics["balancer/level"] != level:
                self.step.forget_graph()
        self._epoch_seconds += time.perf_counter() - start
        metrics |= {"time/epoch_seconds": self._epoch_seconds, "time/total_seconds": self.seconds}
        self._epoch_seconds, self._epoch_rows = 0.0, 0
        now = time.time_ns() // 1_000_000
        self.history.append(EpochMetrics(epoch, metrics, now, self._meter.read()))
        return self.history[-1]

    def best_model(self) -> Predictor:
        best = best_epoch(self.history).metrics
        scores = {key: value for key, value in best.items() if key.startswith("val/")}
        held_out, calibration = self._best
        info = self.task.info | ({"calibration": calibration} if calibration else {})
        rows = self._scored_on, self._lineage, with_ids(held_out, self._data)
        return Predictor(self.config, info, self._best_weights, scores, *rows)

    @property
    def checkpoint_due(self) -> bool:
        """Small models are saved every two seconds, and large ones about once a minute."""
        megabytes = 16 * sum(parameter.numel() for parameter in self.optimizer.parameters) / 1e6
        return time.monotonic() - self._saved_at >= min(60, max(2, megabytes / 2))

    def checkpoint(self) -> bytes:
        self._saved_at = time.monotonic()
        header = {
            "format": archive.CHECKPOINT_FORMAT,
            "history": [asdict(report) for report in self.history],
            "steps": self.steps_done,
            "calibration": self._best[1],
            "epoch": {"seconds": self._epoch_seconds, "rows": self._epoch_rows},
        }
        groups = {
            "network": self.network.state_dict(),
            "best": self._best_weights,
            "optimizer": self.optimizer.state(),
            "average": self.average.module.state_dict() if self.average else {},
            "step": self.step.state(),
            "marked": self.prober.marked,
            "random": self._random,
            "folds": {
                str(number): torch.frombuffer(bytearray(fold.checkpoint()), dtype=torch.uint8)
                for number, fold in enumerate(self.folds)
            },
        }
        return archive.pack(header, groups)

    def _restore(self, checkpoint: bytes) -> None:
        header, groups = archive.unpack(checkpoint, "The checkpoint", archive.CHECKPOINT_FORMAT)
        self.history = [EpochMetrics(**report) for report in header["history"]]
        migrate_checkpoint(header, groups, self.config.task, self.schedule.per_pass)
        self.steps_done, self._random = header["steps"], groups.get("random", self._random)
        self._epoch_seconds, self._epoch_rows = map(header["epoch"].get, ("seconds", "rows"))
        self.step.load(groups["step"])
        self.prober.marked = {k: t.to(self.device) for k, t in groups.get("marked", {}).items()}
        own = {k: t for k, t in self.network.state_dict().items() if k == "neighbours"}
        for name in {"network", "best", "average"} & set(groups):  # which an archive leaves out
            groups[name] = own | groups[name]
        for number, fold in enumerate(self.folds):
            fold._restore(groups["folds"][str(number)].numpy().tobytes())
        self._best_weights, self._best = (
            groups.get("best", {}),
            (None, header.get("calibration", {})),
        )
        self.network.load_state_dict(groups["network"])
        self.optimizer.load(groups["optimizer"])
        if self.average:
            self.average.module.load_state_dict(groups["average"])
        if self.balancer and self.history:
            self.balancer.regularise(self.history[-1].metrics["balancer/level"])

    def _seeds(self, *keys: int) -> list[int]:
        """One for torch, and one for the order of the batches: the same for every model."""
        return np.random.SeedSequence([self.config.seed, *keys]).generate_state(2).tolist()

    def _epoch_is_over(self) -> bool:
        return bool(self._epoch_rows) and self.schedule.ends_epoch(self.steps_done)

    def _train_step(self) -> None:
        train, (passes, index) = self.config.train, divmod(self.steps_done, self.schedule.per_pass)
        if index == 0 or self._batches is None:
            noise, order = self._seeds(passes + 1)
            size, generator = train.batch_size * train.accumulate, torch.Generator()
            self._batches = self.train_split.batches(size, generator.manual_seed(order), index)
            if index == 0:
                torch.manual_seed(noise)
        if train.workers > 1:  # only rank 0 saves its random state, so the others' must follow
            torch.manual_seed(self._seeds(passes + 1, index, torch.distributed.get_rank())[0])
        batch = next(self._batches)
        self.step(batch, self.schedule.progress(self.steps_done))
        self.steps_done += 1
        self._epoch_rows += len(next(iter(batch.values())))
        if self.average:
            self.average.update_parameters(self.network)

    def _trail(self, average: Any, live: Any, _: object) -> None:
        """Until the window fills, the mean is a plain one."""
        if average[0].is_floating_point():
            weight = max(1 - self.config.train.average, 1 / self.steps_done)
            torch._foreach_lerp_(average, live, weight)

    def _training_metrics(self) -> dict[str, float]:
        totals = self.step.take_totals()
        metrics = {f"train/{name}": total / self._epoch_rows for name, total in totals.items()}
        if self.schedule.in_steps:
            metrics[STEP] = self.steps_done
        assert self.step.first_loss is not None
        metrics["train/initial_loss"] = self.step.first_loss.item()
        return metrics | {"train/lr": self.optimizer.rate.item()}

    @torch.no_grad()
    def _validate(self) -> dict[str, float]:
        """The folds' outputs are scored together. If a task keeps none, it is their mean score."""
        task = self.task
        with torch.enable_grad():
            for fold in self.folds:  # each goes as far through its own steps as this run is
                while fold.steps_done * self.schedule.steps < self.steps_done * fold.schedule.steps:
                    fold.advance()
        if not (self.folds or self.val_split):
            return {}
        if isinstance(task, PredictorTask):
            parts = [fold._held_out or fold._hold_out() for fold in self.folds]
            self._held_out = pooled(parts or [self._hold_out()])
            self._calibration = task.calibrate(self._held_out)
            scores = task.scores(self._held_out, self._calibration)
        elif lasts := [fold.history[-1].metrics for fold in self.folds]:
            scores = {k: statistics.fmean(last[f"val/{k}"] for last in lasts) for k in task.metrics}
        else:
            scores = score_of(task, self._scored.eval(), self._val_batches())
        return {f"val/{name}": value for name, value in scores.items()}

    def _hold_out(self) -> HeldOut:
        assert isinstance(self.task, PredictorTask)
        return self.task.hold_out(self._scored.eval(), self._val_batches())

    def _val_batches(self) -> Iterator[Batch]:
        assert self.val_split
        return self.val_split.batches(self.config.train.batch_size)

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
        if self.history and "val/loss" in metrics:
            last = self.history[-1].metrics
            best = merit(last[f"best/{name}"], last["best/loss"], maximize)
            if best <= merit(metrics[f"val/{name}"], metrics["val/loss"], maximize):
                return {key: value for key, value in last.items() if key.startswith("best/")}
        self._best_weights = {key: t.clone() for key, t in self._scored.state_dict().items()}
        self._best = self._held_out, self._calibration
        names = self.task.metrics if "val/loss" in metrics else ()
        scores = {f"best/{name}": metrics[f"val/{name}"] for name in names}
        return scores | {"best/epoch": epoch}


def _parametrise(task: Task, network: nn.Module) -> dict[Tensor, RateFactor]:
    """Apply muP, if the model has a `base_width`."""
    if not (width := task.config.model.base_width):
        return {}
    narrow = make_task(override(task.config, {"model.d_model": width}), task.info)
    with torch.random.fork_rng([]):
        base = network_of(narrow)
    return maximal_update(network, base)


def saved_history(checkpoint: bytes, what: str) -> list[EpochMetrics]:
    header = archive.read_header(checkpoint, what, archive.CHECKPOINT_FORMAT)
    return [EpochMetrics(**report) for report in header["history"]]


def describe_failure(error: BaseException) -> str:
    """Why training stopped, as `KIND: DETAIL`."""
    if isinstance(error, TrainingError) or str(error).startswith("Out of memory: "):
        return str(error)
    if isinstance(error, torch.OutOfMemoryError | MemoryError) or "allocate memory" in str(error):
        return (
            "Out of memory: lower train.batch_size and raise train.accumulate, use a smaller "
            f"model, or on a GPU set train.execution=eager. {error}"
        )
    return f"{type(error).__name__}: {error}"
