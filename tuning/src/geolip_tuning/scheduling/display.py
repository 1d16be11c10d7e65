"""A sweep's progress: a live table on a terminal, and a line for each trial in a log."""

import time
from types import TracebackType
from typing import Self

from rich.console import Group
from rich.live import Live

from geolip_experiments.console import console, duration, say
from geolip_experiments.training.progress import QUIET
from geolip_tuning.results.leaderboard import TrialResult
from geolip_tuning.results.tables import label, trial_table
from geolip_tuning.scheduling.queue import TrialQueue

LEADERS = 8


class Display:
    """Shows trials as they run and finish."""

    def __init__(self, queue: TrialQueue) -> None:
        self.queue, self.study = queue, queue.study
        self.metric = f"val/{queue.space.setup.task.metric}"
        self._live = Live(console=console, auto_refresh=False, transient=True)
        self._drawn_at, self._said_at = 0.0, time.monotonic()
        self.paces: dict[int, str] = {}
        """The step, rate and time left of each running trial."""

    def __enter__(self) -> Self:
        if console.is_terminal:
            self._live.start()
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: object, trace: TracebackType | None
    ) -> None:
        self._live.stop()

    def finished(self, result: TrialResult) -> None:
        name, self._said_at = f"trial {result.number}", time.monotonic()
        if result.repeat_of is not None:
            seed = result.settings.get("seed", self.queue.space.config.seed)
            name = f"trial {result.repeat_of} on seed {seed}"
        if self.study.is_control(result):
            name = f"the plain control of {name}"
        if result.state == "FAIL":
            say(f"{name} failed. {result.reason}", "yellow")
        elif result.value is None:
            say(f"{name} was stopped before its first score.")
        elif not console.is_terminal:
            outcome = f"{result.state.lower()} at epoch {result.epochs}"
            say(f"{name}: {self.metric} {result.value:.4f}, {outcome}  {label(result.settings)}")

    def refresh(self) -> None:
        if not console.is_terminal and time.monotonic() - self._said_at > QUIET:
            self._said_at = time.monotonic()
            for line in self._pace_lines():
                say(line)
        if not console.is_terminal or time.monotonic() - self._drawn_at < 0.5:
            return
        self._drawn_at = time.monotonic()
        leaderboard = self.study.leaderboard()
        done = [trial for trial in leaderboard.trials if trial.finished]
        running = [self.study.results[number] for number in self.study.numbers("RUNNING")]
        table = trial_table(leaderboard, done[:LEADERS] + running, self.metric, console.width)
        budget = self.queue.sweep.trials
        caption = f"{len(done)}{f' of {budget}' if budget else ''} trials done"
        if leaderboard.repeats:
            repeated = sum(repeat.finished for repeat in leaderboard.repeats)
            caption += f", {repeated} of {len(leaderboard.repeats)} repeats"
        caption += f", {duration(self.queue.seconds)}"
        self._live.update(Group(table, caption, *self._pace_lines()), refresh=True)

    def _pace_lines(self) -> list[str]:
        running = self.study.numbers("RUNNING")
        return [f"trial {n}: {self.paces[n]}" for n in running if self.paces.get(n)]
