"""What a run reports after each epoch."""

import math
from dataclasses import dataclass, field

EPOCH = "train/epoch"
STEP = "train/step"  # logged by runs that set `train.steps` or `train.eval_every`
CUT_SHORT = (
    "Out of time:"  # begins the reason of a trial that has weights, but did not reach its end
)
REFITTED = "The validation score came before the model was refitted on all of its training rows."


@dataclass(frozen=True)
class EpochMetrics:
    """All that was measured in one epoch."""

    epoch: int
    """Counted from 1."""
    metrics: dict[str, float]
    """`train/…`, `val/…`, `geometry/…`, `time/…`, and `best/…`: `val/…` at the best epoch yet."""
    timestamp: int
    """In milliseconds. It travels with the report, so that logging it twice gives one row."""
    system: dict[str, float] = field(default_factory=dict, compare=False)
    """`system/…`: what the process took from its machine."""

    @property
    def step(self) -> int:
        """Its place on MLflow's axis: the optimiser's step in a run that counts those."""
        return int(self.metrics.get(STEP, self.epoch))

    def by_layer(self, statistic: str) -> dict[int, float]:
        """The values of `geometry/STATISTIC.LAYER`, by layer."""
        prefix = f"geometry/{statistic}."
        keys = (key for key in self.metrics if key.startswith(prefix))
        return dict(sorted((int(key.removeprefix(prefix)), self.metrics[key]) for key in keys))


def merit(score: float, loss: float | None, maximize: bool) -> tuple[float, float]:
    """A key that sorts better results first. Accuracies often tie, and the lower loss then wins."""
    return -score if maximize else score, math.inf if loss is None else loss


def best_epoch(history: list[EpochMetrics]) -> EpochMetrics:
    return history[int(history[-1].metrics["best/epoch"]) - 1]
