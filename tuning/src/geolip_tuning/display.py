"""A sweep's progress: a live table on a terminal, and a line for each trial in a log."""

import time
from types import TracebackType
from typing import Self

from rich.live import Live

from geolip_experiments.console import console, duration, say
from geolip_tuning.agenda import Agenda
from geolip_tuning.standings import Result
from geolip_tuning.tables import label, trial_table

LEADERS = 8


class Display:
    def __init__(self, agenda: Agenda) -> None:
        self.agenda, self.ledger = agenda, agenda.ledger
        self.metric = f"val/{agenda.space.setup.task.metric}"
        self._live = Live(console=console, auto_refresh=False, transient=True)
        self._drawn_at = 0.0

    def __enter__(self) -> Self:
        if console.is_terminal:
            self._live.start()
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: object, trace: TracebackType | None
    ) -> None:
        self._live.stop()

    def finished(self, result: Result) -> None:
        name = f"trial {result.number}"
        if result.repeat_of is not None:
            name = f"trial {result.repeat_of} on seed {result.settings['seed']}"
            name = "the plain control of " * self.ledger.is_control(result) + name
        if result.state == "FAIL":
            say(f"{name} failed. {result.reason}", "yellow")
        elif not console.is_terminal:
            outcome = f"{result.state.lower()} at epoch {result.epochs}"
            say(f"{name}: {self.metric} {result.value:.4f}, {outcome}  {label(result.settings)}")

    def refresh(self) -> None:
        if not console.is_terminal or time.monotonic() - self._drawn_at < 0.5:
            return
        self._drawn_at = time.monotonic()
        standings = self.ledger.standings()
        done = [trial for trial in standings.trials if trial.finished]
        running = [self.ledger.results[number] for number in self.ledger.numbers("RUNNING")]
        table = trial_table(standings, done[:LEADERS] + running, self.metric, console.width)
        budget = self.agenda.sweep.trials
        table.caption = f"{len(done)}{f' of {budget}' if budget else ''} trials done"
        if standings.repeats:
            repeated = sum(repeat.finished for repeat in standings.repeats)
            table.caption += f", {repeated} of {len(standings.repeats)} repeats"
        table.caption += f", {duration(self.agenda.seconds)}"
        self._live.update(table, refresh=True)
