"""One tracked run: the loop, with checkpoints, a progress bar and MLflow around it."""

import math
import time
import uuid
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, closing, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from mlflow.entities import Run

from geolip_experiments.analysis.doctor import diagnose
from geolip_experiments.config import Config, differences, outline, override
from geolip_experiments.console import say, transcript
from geolip_experiments.device import check_no_idle_gpu
from geolip_experiments.errors import TrainingError, UserError
from geolip_experiments.files import write_atomically
from geolip_experiments.fitting import fit_tuned, kind_of
from geolip_experiments.history import best_epoch
from geolip_experiments.machine import allowed_cpus
from geolip_experiments.preparation import Setup
from geolip_experiments.tasks import PredictorTask
from geolip_experiments.tracking import tags
from geolip_experiments.tracking.baselines import as_tags
from geolip_experiments.tracking.fitted import as_history, record_predictor
from geolip_experiments.tracking.logged import offer_model
from geolip_experiments.tracking.outbox import PATIENCE, Outbox
from geolip_experiments.tracking.provenance import changes_since
from geolip_experiments.tracking.record import Record, RunWriter
from geolip_experiments.tracking.store import Store
from geolip_experiments.training.loop import Trainer, describe_failure
from geolip_experiments.training.progress import train_with_progress
from geolip_experiments.user_code.files import text_on_disk

CHECKPOINT = "checkpoint.safetensors"

# What may differ when a run resumes. The source may move, since its fingerprint is compared.
_MAY_CHANGE = (
    "train.epochs",
    "train.steps",
    "train.workers",
    "train.patience",
    "train.device",
    "train.execution",
    "data.source",
    "tags",
)

# Starts the other ranks of `train.workers`, from a checkpoint, for as long as its block lasts.
Workers = Callable[[Setup, bytes | None], AbstractContextManager[object]]


def train(
    store: Store, config: Config, resume: Run | None, workers: Workers, original: Run | None = None
) -> dict[str, Any]:
    """`original` is the run that `config` was taken from."""
    if config.is_network:
        check_no_idle_gpu(config.train.device)
    setup = Setup.load(override(config, {}), resume)
    if resume:
        setup = replace(setup, config=_resumed_config(store, setup, resume))
    if original:
        changes = _changes_since(original, setup)
        same = "The code, the data and the libraries are those of"
        verdict = f"{'This differs from' if changes else same} run {original.info.run_id[:8]}."
        say("\n  ".join([verdict, *changes]))
        return _train(store, setup, resume, workers) | {"differences": changes}
    return _train(store, setup, resume, workers)


def _changes_since(original: Run, setup: Setup) -> list[str]:
    changes = changes_since(own := original.data.tags)
    if setup.tags[tags.DATA] != own[tags.DATA]:
        changes.append(f"The data from {setup.config.data.source} is not the same.")
    params, now = original.data.params, outline(setup.config)
    for path, text in setup.config.code.items():
        if (key := f"code.{path}") not in params:
            changes.append(f"It has no copy of {path}, so that is used as it is now.")
        elif params[key] != now[key]:
            changes.append(f"{path} has changed.")
        elif text_on_disk(path) not in (None, text):
            changes.append(f"Your {path} has changed. The run's copy is used, unless code=null.")
    return changes


def _train(store: Store, setup: Setup, resume: Run | None, workers: Workers) -> dict[str, Any]:
    config = setup.config
    if (kind := kind_of(setup.task)) != "network":
        return _fit(store, setup, kind, resume)
    key = resume.data.tags[tags.ID] if resume else uuid.uuid4().hex
    torch.set_num_threads(min(torch.get_num_threads(), allowed_cpus()))
    with ExitStack() as stack:
        stack.enter_context(store.home.lock(key, "This run is being trained by another process."))
        saved = _saved(store.home.checkpoints / key / CHECKPOINT, resume)
        if config.train.workers > 1:
            stack.enter_context(workers(setup, saved))
        trainer = Trainer(setup.config, setup.data, checkpoint=saved, pretrained=setup.pretrained)
        if trainer.steps_done > trainer.schedule.steps:
            done = trainer.steps_done
            if config.train.steps:
                raise UserError(f"train.steps is below the {done} already done.")
            passes = math.ceil(done / trainer.schedule.per_pass)
            raise UserError(f"train.epochs is below the {passes} already done.")
        return _TrackedRun(store, setup, key, resume, trainer).train()


def _fit(store: Store, setup: Setup, kind: str, resume: Run | None) -> dict[str, Any]:
    """A predictor that needs no training loop, and so has no checkpoint."""
    assert isinstance(setup.task, PredictorTask)
    if resume:
        raise UserError(f"A run with predictor={kind} is fitted at once, so it cannot resume.")
    say(f"Fitting {setup.task.predictors()[kind].name}.")
    start, model = time.monotonic(), fit_tuned(setup.task, setup.data, kind)
    history, test = as_history(model, time.monotonic() - start), model.score_test(setup.data)
    others = [each for each in setup.baselines if each.get("predictor") != kind]
    own = setup.tags | as_tags(others, "val/", "test/")
    about = uuid.uuid4().hex, model.config.name or "run", model.config, own
    record = Record(*about, history=history, scores=test, files=setup.files, log=tuple(transcript))
    record = replace(record, unused=setup.unused)
    offer_model(store, run_id := record_predictor(store, model, record))
    say(store.link(store.client.get_run(run_id)))
    return {"run_id": run_id, "baselines": others, "metrics": model.scores | test}


def _saved(checkpoint: Path, resume: Run | None) -> bytes | None:
    if checkpoint.exists():
        return checkpoint.read_bytes()
    if resume and "train/epoch" in resume.data.metrics:
        raise UserError(
            f"This run's checkpoint is not at {checkpoint}. Set GEOLIP_HOME to the folder "
            f"that it trained in, or retrain it with: geolip train {resume.info.run_id}"
        )
    return None


class _TrackedRun:
    """A trainer, and the checkpoint and MLflow run that follow it."""

    def __init__(
        self, store: Store, setup: Setup, key: str, resume: Run | None, trainer: Trainer
    ) -> None:
        self.store, self.setup, self.trainer, config = store, setup, trainer, setup.config
        self.folder = store.home.checkpoints / key
        self.checkpoint = self.folder / CHECKPOINT
        parameters = sum(p.numel() for p in trainer.network.parameters())
        self.record = Record(
            key,
            config.name or "run",
            config,
            setup.tags | {tags.KIND: "run", "device": str(self.trainer.device)},
            {"parameters": parameters},
            history=tuple(self.trainer.history),
            files=setup.files,
            unused=setup.unused,
        )
        experiment = resume.info.experiment_id if resume else store.experiment_id(config.experiment)
        self.writer = RunWriter(store, experiment)
        self.writer.write(self.record)
        self.outbox, self._said = Outbox(), ""
        say(f"Run {self.writer.run_id}: {parameters:,} parameters on {self.trainer.device}")
        say(store.link(store.client.get_run(self.writer.run_id)))

    def train(self) -> dict[str, Any]:
        trainer, run_id = self.trainer, self.writer.run_id
        try:
            for report in train_with_progress(trainer):
                self._note_execution()
                if trainer.checkpoint_due or trainer.finished or (report and report.epoch == 1):
                    write_atomically(self.checkpoint, trainer.checkpoint())
                    self._update(history=tuple(trainer.history))
            test = self._finish()
        except (KeyboardInterrupt, UserError):
            with suppress(UserError):  # a full disk stops MLflow too
                self._end("INTERRUPTED", patience=10)
            kept = f", with epoch {len(self.record.history)} kept" if self.record.history else ""
            say(f"Stopped{kept}. Continue with: geolip train --resume {run_id}")
            raise
        except Exception as error:
            reason = describe_failure(error)
            if isinstance(error, TrainingError):  # it diverged, so no epoch will be trained again
                self._update(history=tuple(trainer.history))
            self._end("FAIL", reason)
            if isinstance(error, TrainingError | torch.OutOfMemoryError):
                raise TrainingError(reason, {"run_id": run_id, "metrics": {}}) from None
            raise
        self._end("COMPLETE")
        offer_model(self.store, run_id)
        if findings := diagnose(self.setup.config, trainer.history, "COMPLETE"):
            rules = ", ".join(finding.rule for finding in findings)
            say(f"The doctor finds: {rules}. See geolip doctor {run_id[:8]}", "yellow")
        metrics = best_epoch(trainer.history).metrics | test
        return {
            "run_id": run_id,
            "baselines": self.setup.baselines,
            "metrics": {
                key: value for key, value in metrics.items() if not key.startswith("time/")
            },
        }

    def _note_execution(self) -> None:
        step = self.trainer.step
        if step.notice and step.notice != self._said:
            say(step.notice, "yellow")
        self._said = step.notice
        self.record = replace(self.record, tags=self.record.tags | {"execution": step.mode})

    def _finish(self) -> dict[str, float]:
        """Keep the best epoch's weights, and score them on the test split."""
        model = self.trainer.best_model()
        write_atomically(weights := self.folder / "best.safetensors", model.to_bytes())
        scores = model.score_test(self.setup.data)
        own = self.record.tags | as_tags(self.setup.baselines, "val/", "test/")
        self.record = replace(self.record, weights=weights, scores=scores, tags=own)
        return scores

    def _update(self, **changes: Any) -> None:
        self.record = replace(self.record, **changes)
        self.outbox.put("run", partial(self.writer.write, self.record))

    def _end(self, state: str, reason: str = "", patience: float = PATIENCE) -> None:
        self._update(state=state, reason=reason, log=tuple(transcript))
        with closing(self.outbox):
            self.outbox.flush(patience)
        self.outbox.check()
        if self.record.weights:
            self.record.weights.unlink()  # MLflow has them, and so does the checkpoint


def _resumed_config(store: Store, setup: Setup, run: Run) -> Config:
    run_id = run.info.run_id
    if run.data.tags[tags.KIND] != "run":
        raise UserError(
            f"{run_id} belongs to a sweep. Repeat its `geolip sweep` command to resume."
        )
    if run.data.tags.get(tags.REASON, "").startswith("Diverged"):
        raise UserError(f"This run diverged. Start afresh: geolip train {run_id} train.lr=LOWER")
    stored = override(store.config_of(run), {})
    config = override(setup.config, {"name": stored.name, "experiment": stored.experiment})
    changed = differences(stored, config)
    if fixed := [key for key in changed if key not in _MAY_CHANGE]:
        raise UserError(
            "A resumed run keeps its settings, but "
            + "; ".join(
                f"{key} was {changed[key][0]} and is now {changed[key][1]}" for key in fixed
            )
            + f". To use the run's own: geolip train --resume {run_id}"
        )
    if setup.tags[tags.DATA] != run.data.tags[tags.DATA]:
        raise UserError(f"The data in {config.data.source} has changed since this run began.")
    for key, (old, new) in changed.items():
        say(f"{key} was {old} and is now {new}.")
    return config
