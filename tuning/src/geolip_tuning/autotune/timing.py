"""How long an epoch takes, from a few steps on the hardware that trials will have."""

import time
from dataclasses import dataclass, replace
from typing import Self

from geolip_data import Dataset, Split
from geolip_experiments.config import Config, override
from geolip_experiments.training.loop import Trainer

STEPS = 5


@dataclass(frozen=True)
class EpochTimer:
    """Times configs on a few batches, which are cheap to send to a worker."""

    sample: Dataset
    share: float
    """Of an epoch that the sample makes."""
    reading: float
    """Seconds to fetch an epoch's rows, which counts when they stream from disk."""

    @classmethod
    def for_data(cls, data: Dataset, batch_size: int) -> Self:
        assert data.train and data.val
        start = time.perf_counter()
        train = Split(data.train.sample(STEPS * batch_size))
        share = len(train) / len(data.train)
        reading = 0 if type(data.train) is Split else (time.perf_counter() - start) / share
        val = Split(data.val.sample(max(batch_size, round(share * len(data.val)))))
        return cls(replace(data, train=train, val=val, test=None), share, reading)

    def epoch_seconds(self, config: Config) -> float:
        brief = {"train.epochs": 3, "train.patience": None, "train.init_from": None}
        brief |= {"train.eval_every": None, "train.workers": 1}
        trainer = Trainer(override(config, brief), self.sample)
        seconds = min(report.metrics["time/epoch_seconds"] for report in trainer.epochs())
        start = time.perf_counter()
        trainer.prober.measure()  # once an epoch, however long the epoch
        probes = min(time.perf_counter() - start, seconds / 2)
        return (seconds - probes) / self.share + probes + self.reading
