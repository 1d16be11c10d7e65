"""A progress bar over a trainer's epochs, and a line for each."""

from collections.abc import Iterator

from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

from geolip_experiments.analysis.doctor import describe_actions
from geolip_experiments.console import console, duration, say
from geolip_experiments.training.history import EpochMetrics
from geolip_experiments.training.loop import Trainer


def epochs_with_progress(trainer: Trainer) -> Iterator[EpochMetrics]:
    total, metric = trainer.config.train.epochs, trainer.task.metric
    columns = (TextColumn("training"), BarColumn(), TimeRemainingColumn(), TextColumn("left"))
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task("", total=total, completed=len(trainer.history))
        for report in trainer.epochs(lambda done: bar.update(task, completed=done)):
            metrics = report.metrics
            keys = dict.fromkeys(["train/loss", "val/loss", f"val/{metric}"])
            scores = "  ".join(f"{key} {metrics[key]:.4f}" for key in keys if key in metrics)
            best = "*" if metrics["best/epoch"] == report.epoch and trainer.val_split else " "
            left = metrics["time/epoch_seconds"] * (total - report.epoch)
            epoch = f"{report.epoch:>{len(str(total))}}/{total}"
            say(f"epoch {epoch}  {scores} {best}  {duration(left)} left")
            for action in describe_actions(trainer.history):
                if action.startswith(f"After epoch {report.epoch},"):
                    say(action)
            yield report
    if len(trainer.history) < total:
        say(f"Stopped early: no better val/{metric} in {trainer.config.train.patience} epochs.")
