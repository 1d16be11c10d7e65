"""How long a run is, and after which steps it is scored."""

import math

from geolip_experiments.schema.tree import TrainConfig


class Schedule:
    """A run's length in steps of the optimiser.

    An epoch is the stretch between two scorings: a pass over the data, unless `train.eval_every`
    says otherwise. The last one may be short.
    """

    def __init__(self, train: TrainConfig, rows: int) -> None:
        self.per_pass = math.ceil(rows / (train.batch_size * train.accumulate))
        self.per_epoch = train.eval_every or self.per_pass
        self.steps = train.steps or self.per_pass * train.epochs
        self.epochs = math.ceil(self.steps / self.per_epoch)
        self.in_steps = bool(train.steps or train.eval_every)

    def ends_epoch(self, steps: int) -> bool:
        return steps % self.per_epoch == 0 or steps == self.steps

    def progress(self, step: int) -> float:
        """The share of the run that is done in the middle of `step`, which counts from 0."""
        passes, index = divmod(step, self.per_pass)
        return (passes + (index + 0.5) / self.per_pass) / (self.steps / self.per_pass)
