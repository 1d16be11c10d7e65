"""The life of a sweep's trials: started, paused, lost, finished. It knows nothing of Tune."""

import math
import time
from collections import Counter
from dataclasses import dataclass, field

from geolip_experiments.config import Config
from geolip_experiments.console import say
from geolip_experiments.errors import TrainingError
from geolip_experiments.history import CUT_SHORT, EpochMetrics
from geolip_experiments.training.loop import saved_history
from geolip_tuning.results.leaderboard import TrialResult
from geolip_tuning.scheduling.display import Display
from geolip_tuning.scheduling.queue import TrialQueue
from geolip_tuning.scheduling.status import status
from geolip_tuning.scheduling.update import Update
from geolip_tuning.steering import Steering
from geolip_tuning.storage.recorder import TrialRecorder

MAX_LOSSES = 4  # workers that may die under one trial with no checkpoint between them
MAX_ALIKE = 5  # failures of one kind in a row that end a sweep; twice that after a success
MIN_SILENCE = 1800  # seconds, and ten epochs, after which a worker is taken to have hung
STEERING = 2  # seconds between two looks for requests
STOPPED = "Stopped: `geolip stop` asked for it."
DELETED = "Stopped: its run was deleted."
OUT_OF_TIME = f"{CUT_SHORT} sweep.time ended before the last step."


@dataclass
class _Live:
    """A running trial, as far as the driver has heard."""

    history: list[EpochMetrics]
    saved: int
    """How many of those epochs are in the checkpoint."""
    tags: dict[str, str] = field(default_factory=dict)
    heard_at: float = field(default_factory=time.monotonic)


class Driver:
    """Takes trials from the queue, and their results to the study and the recorder."""

    def __init__(self, recorder: TrialRecorder, queue: TrialQueue, display: Display) -> None:
        self.recorder, self.queue, self.display = recorder, queue, display
        self.steering = Steering(recorder.store.home, recorder.study.database.name)
        self.stopped = False
        """Whether `geolip stop` has asked for the launch to end."""
        self._steered_at = -math.inf
        self._to_stop: set[int] = set()
        self.study, self.space = recorder.study, recorder.space
        self._live: dict[int, _Live] = {}
        self._losses: Counter[int] = Counter()
        self._streak: list[str | None] = []
        self._said = {""}

    def has_work(self) -> bool:
        """Whether a trial can start now."""
        self._take_requests()
        if self.stopped:
            return False
        for number in self.study.deleted.copy() - self._live.keys():
            if not self.study.results[number].finished:
                self._prune_idle(number, DELETED)
        found = self.queue.fill()
        for trial in self.queue.outranked():
            self._prune_idle(trial.number)
        return found

    def steer(self) -> None:
        """Act on what the user has asked for, and publish the status."""
        if time.monotonic() - self._steered_at > STEERING:
            self._steered_at = time.monotonic()
            self._take_requests()
            places = {number: live.tags for number, live in self._live.items()}
            self.steering.publish(status(self.display, self.recorder.run_id, places))

    def start_next(self) -> int | None:
        """The number of a trial to run, if there is one now."""
        if not self.has_work():
            return None
        number = self.study.take().number
        self._live[number] = _Live([], 0)
        return number

    def assignment(self, number: int) -> tuple[Config, bytes | None]:
        """What a worker needs to begin the trial, or to carry on with it."""
        checkpoint = self._revive(number)
        self._log(number)
        return self.space.resolve(self.study.results[number].settings), checkpoint

    def on_result(self, number: int, update: Update) -> bool:
        """Take in one step of a trial, and return whether it gives up its worker."""
        live = self._live[number]
        live.tags, live.heard_at = live.tags | update.tags, time.monotonic()
        if update.notice not in self._said:
            self._said.add(update.notice)
            say(update.notice, "yellow")
        self.display.paces[number] = update.pace
        if update.parameters:
            self.study.update(number, parameters=update.parameters)
        prune = bool(update.report and self._score(number, update.report))
        if update.device_fault:
            self.on_worker_lost(number, update.failure)
        elif update.failure:
            self._finish(number, "FAIL", reason=update.failure)
        elif update.out_of_time:
            self._finish_out_of_time(number, update.weights)
        elif update.finished:
            self._finish(number, "COMPLETE", weights=update.weights)
        elif number in self.study.deleted:
            self._finish(number, "PRUNED", DELETED)
        elif prune or number in self._to_stop:
            self._finish(number, "PRUNED", "" if prune else STOPPED)
        elif update.checkpoint:
            self.recorder.save_checkpoint(number, update.checkpoint)
            self.study.note(seconds=self.queue.seconds)
            live.saved, self._losses[number] = len(live.history), 0
            if update.report and self.queue.must_pause(self.study.results[number]):
                self._pause(number)
            else:
                self._log(number)
        return number not in self._live

    def has_hung(self, number: int) -> bool:
        """Judged by the trial's own pace, so never before its first epoch."""
        live = self._live[number]
        epoch = live.history[-1].metrics["time/epoch_seconds"] if live.history else math.inf
        return time.monotonic() - live.heard_at > max(MIN_SILENCE, 10 * epoch)

    def on_worker_lost(self, number: int, cause: str, preempted: bool = False) -> None:
        """The trial's worker died under it. The loss of a node is not held against the trial."""
        if not preempted:
            self._losses[number] += 1
        if self._losses[number] < MAX_LOSSES:
            say(f"Trial {number} lost its worker, and will resume. {cause}", "yellow")
            self.put_back(number)
        else:
            reason = f"Worker died: {MAX_LOSSES} times in a row, perhaps for lack of memory."
            self._finish(number, "FAIL", reason=f"{reason} {cause}")

    def put_back(self, number: int) -> None:
        self.study.put_back(number)
        self._log(number)
        del self._live[number]

    def suspend(self) -> None:
        """Leave every unfinished trial waiting for the next launch."""
        for number in self.study.numbers("RUNNING"):
            self.put_back(number)
        self.study.note(seconds=self.queue.seconds)

    def _take_requests(self) -> None:
        for path, request in self.steering.requests():
            if "add" in request:
                self.queue.add(request["add"])
            elif (number := request["stop"]) is None:
                self.stopped = True
            elif number in self._live:  # its request stays until its worker has answered
                self._to_stop.add(number)
                continue
            elif number in self.study.results and not self.study.results[number].finished:
                self._prune_idle(number, STOPPED)
            path.unlink()

    def _pause(self, number: int) -> None:
        result = self.study.pause(number)
        self._log(number)
        del self._live[number]
        self.queue.proposer.learn(result)
        self.display.finished(result)
        self._check_streak(None)

    def _prune_idle(self, number: int, reason: str = "") -> None:
        self._revive(number)
        if not (result := self.study.results[number]).parameters:  # which may be an objective
            self.study.update(number, parameters=self.space.parameters(result.settings))
        self._finish(number, "PRUNED", reason, quietly=not reason)

    def _revive(self, number: int) -> bytes | None:
        """Take up the trial where its checkpoint left it."""
        checkpoint, where = self.recorder.checkpoint(number), self.recorder.folder / str(number)
        history = saved_history(checkpoint, f"The checkpoint in {where}") if checkpoint else []
        self._live[number] = _Live(history, len(history))
        if history:
            self._update(number)
        else:
            self.study.update(number, value=None, loss=None, epochs=0, curve=())
        return checkpoint

    def _score(self, number: int, report: EpochMetrics) -> bool:
        """Note an epoch, and return whether the pruner stops the trial."""
        self._live[number].history.append(report)
        result = self._update(number)
        prune = self.study.report(number, report.epoch, result.curve[-1])
        return prune and self.queue.may_prune(result)

    def _update(self, number: int) -> TrialResult:
        history, key = self._live[number].history, f"best/{self.space.setup.task.metric}"
        report = history[-1]
        return self.study.update(
            number,
            value=report.metrics[key],
            curve=[each.metrics[key] for each in history],
            loss=report.metrics["best/loss"],
            epochs=report.epoch,
            seconds=report.metrics["time/total_seconds"],
        )

    def _finish_out_of_time(self, number: int, weights: bytes | None) -> None:
        """It counts as complete if it leads already, so that the best model can be promoted."""
        self.study.update(number, state="COMPLETE")
        if [trial.number for trial in self.study.leaderboard().complete[:1]] == [number]:
            self._finish(number, "COMPLETE", OUT_OF_TIME, weights)
        else:
            self._finish(number, "PRUNED", OUT_OF_TIME)

    def _log(self, number: int) -> None:
        live = self._live[number]
        self.recorder.log(self.study.results[number], live.history[: live.saved], live.tags)

    def _finish(
        self,
        number: int,
        state: str,
        reason: str = "",
        weights: bytes | None = None,
        quietly: bool = False,
    ) -> None:
        live = self._live.pop(number)
        self.display.paces.pop(number, None)
        result = self.study.update(number, state=state, reason=reason[:2000])
        if state == "FAIL":
            result = self.study.update(number, value=None, loss=None)
        self.recorder.finish(result, live.history, live.tags, weights)
        self.study.note(seconds=self.queue.seconds)
        if not quietly:  # as a paused trial has been heard of
            self.queue.proposer.learn(result)
            self.display.finished(result)
            self._check_streak(reason if state == "FAIL" else None)

    def _check_streak(self, reason: str | None) -> None:
        """A broken config, or one broken node, must not use up the budget."""
        kind = reason and reason.partition(":")[0]
        self._streak = [kind] * (self._streak.count(kind) + 1) if kind else []
        proven = bool(self.study.numbers("COMPLETE") or self.study.numbers("PAUSED"))
        if len(self._streak) >= MAX_ALIKE * (1 + proven) and not (proven and kind == "Diverged"):
            raise TrainingError(
                f"Stopped early, as {len(self._streak)} trials in a row failed alike. {reason}"
            )
