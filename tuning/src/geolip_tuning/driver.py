"""The life of a sweep's trials: started, reported on, lost, finished. It knows nothing of Tune."""

from collections import Counter
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from geolip_experiments.config import Config
from geolip_experiments.console import say
from geolip_experiments.errors import TrainingError
from geolip_experiments.history import Report
from geolip_experiments.loop import saved_history
from geolip_tuning.agenda import Agenda
from geolip_tuning.books import Books
from geolip_tuning.display import Display

if TYPE_CHECKING:
    from geolip_tuning.worker import Update

MAX_LOSSES = 4  # workers that may die under one trial with no checkpoint between them
MAX_ALIKE = 5  # failures of one kind, with no success, that end a sweep


@dataclass
class _Live:
    history: list[Report]
    saved: int
    """How many of those epochs are in the checkpoint."""
    tags: dict[str, str] = field(default_factory=dict)


class Driver:
    def __init__(self, books: Books, agenda: Agenda, display: Display) -> None:
        self.books, self.agenda, self.display = books, agenda, display
        self.ledger, self.space = books.ledger, books.space
        self._live: dict[int, _Live] = {}
        self._losses: Counter[int] = Counter()
        self._failures: list[str] = []

    def start_next(self) -> int | None:
        """The number of a trial to run, if there is one now."""
        if not self.agenda.fill():
            return None
        number = self.ledger.take().number
        self._live[number] = _Live([], 0)
        return number

    def assignment(self, number: int) -> tuple[Config, bytes | None]:
        """What a worker needs to begin the trial, or to carry on with it."""
        if checkpoint := self.books.checkpoint(number):
            history = saved_history(
                checkpoint, f"The checkpoint in {self.books.folder / str(number)}"
            )
            self._live[number] = _Live(history, len(history))
        self._log(number)
        return self.space.resolve(self.ledger.results[number].settings), checkpoint

    def hear(self, number: int, update: "Update") -> bool:
        """Take in one step of a trial, and return whether the trial is over."""
        live = self._live[number]
        live.tags |= update.tags
        if update.parameters:
            self.ledger.update(number, parameters=update.parameters)
        prune = bool(update.report and self._score(number, update.report))
        if update.failure:
            self._finish(number, "FAIL", reason=update.failure)
        elif update.finished:
            self._finish(number, "COMPLETE", weights=update.weights)
        elif prune:
            self._finish(number, "PRUNED")
        elif update.checkpoint:
            self.books.save_checkpoint(number, update.checkpoint)
            self.ledger.note(seconds=self.agenda.seconds)
            live.saved, self._losses[number] = len(live.history), 0
            self._log(number)
        return number not in self._live

    def lose(self, number: int, cause: str) -> None:
        """The trial's worker died under it."""
        self._losses[number] += 1
        if self._losses[number] < MAX_LOSSES:
            say(f"Trial {number} lost its worker, and will resume. {cause}", "yellow")
            self.put_back(number)
        else:
            reason = f"Worker died: {MAX_LOSSES} times running, which suggests too little memory."
            self._finish(number, "FAIL", reason=f"{reason} {cause}")

    def put_back(self, number: int) -> None:
        self.ledger.put_back(number)
        self._log(number)
        del self._live[number]

    def suspend(self) -> None:
        """Leave every unfinished trial waiting for the next launch."""
        for number in self.ledger.numbers("RUNNING"):
            self.put_back(number)
        self.ledger.note(seconds=self.agenda.seconds)

    def _score(self, number: int, report: Report) -> bool:
        self._live[number].history.append(report)
        value = report.metrics[f"best/{self.space.setup.task.metric}"]
        result = self.ledger.update(
            number,
            value=value,
            loss=report.metrics["best/loss"],
            epochs=report.epoch,
            seconds=report.metrics["time/total_seconds"],
        )
        return self.ledger.report(number, report.epoch, value) and self.agenda.may_prune(result)

    def _log(self, number: int) -> None:
        live = self._live[number]
        self.books.log(self.ledger.results[number], live.history[: live.saved], live.tags)

    def _finish(
        self, number: int, state: str, reason: str = "", weights: bytes | None = None
    ) -> None:
        live = self._live.pop(number)
        result = self.ledger.update(number, state=state, reason=reason[:2000])
        if state == "FAIL":
            result = self.ledger.update(number, value=None, loss=None)
        self.books.finish(result, live.history, live.tags, weights)
        self.ledger.note(seconds=self.agenda.seconds)
        self.agenda.proposer.learn(result)
        self.display.finished(result)

        if state == "FAIL" and not self.ledger.numbers("COMPLETE"):
            self._failures.append(reason.partition(":")[0])
            if len(self._failures) >= MAX_ALIKE and len(set(self._failures)) == 1:
                raise TrainingError(
                    f"Stopped early, as all {len(self._failures)} trials failed alike. {reason}"
                )
