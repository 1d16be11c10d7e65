"""A run's progress: a bar on a terminal, and a line for each epoch."""

import time
from collections.abc import Iterator

from rich.progress import BarColumn, Progress, TextColumn

from geolip_experiments.analysis.doctor import describe_actions
from geolip_experiments.console import console, duration, say
from geolip_experiments.history import EpochMetrics
from geolip_experiments.training.loop import Trainer

REFRESH = 1  # seconds
QUIET = 60  # seconds without an epoch's line, after which a log gets one on the pace


def pace(trainer: Trainer) -> str:
    """Such as `step 120/900, 8.1/s, 1m36s left`."""
    rate = trainer.steps_done / trainer.seconds
    left = duration((trainer.schedule.steps - trainer.steps_done) / rate)
    shown = f"{rate:.2g}" if rate < 10 else f"{rate:.0f}"
    return f"step {trainer.steps_done:,}/{trainer.schedule.steps:,}, {shown}/s, {left} left"


def train_with_progress(trainer: Trainer) -> Iterator[EpochMetrics | None]:
    """Train to the end, and yield about every second: the report, if an epoch has just ended."""
    columns = (TextColumn("training"), BarColumn(), TextColumn("{task.description}"))
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task("", total=trainer.schedule.steps, completed=trainer.steps_done)
        said_at = time.monotonic()
        while not trainer.finished:
            report = trainer.advance(REFRESH)
            bar.update(task, completed=trainer.steps_done, description=pace(trainer))
            if report or (not console.is_terminal and time.monotonic() - said_at > QUIET):
                say(_epoch_lines(trainer) if report else pace(trainer))
                said_at = time.monotonic()
            yield report
    if trainer.steps_done < trainer.schedule.steps:
        metric, patience = trainer.task.metric, trainer.config.train.patience
        say(f"Stopped early: no better val/{metric} in {patience} epochs.")


def _epoch_lines(trainer: Trainer) -> str:
    epoch, metrics, schedule = len(trainer.history), trainer.history[-1].metrics, trainer.schedule
    keys = dict.fromkeys(["train/loss", "val/loss", f"val/{trainer.task.metric}"])
    scores = "  ".join(f"{key} {metrics[key]:.4f}" for key in keys if key in metrics)
    best = "*" if metrics["best/epoch"] == epoch and trainer.val_split else " "
    left = (
        metrics["time/epoch_seconds"] * (schedule.steps - trainer.steps_done) / schedule.per_epoch
    )
    unit, done, total = "epoch", epoch, schedule.epochs
    if schedule.in_steps:
        unit, done, total = "step", trainer.steps_done, schedule.steps
    line = f"{unit} {done:>{len(str(total))}}/{total}  {scores} {best}  {duration(left)} left"
    actions = describe_actions(trainer.history)
    return "\n".join([line, *(a for a in actions if a.startswith(f"After epoch {epoch},"))])
