"""The share of test rows that a regression's intervals of 90% cover.

python -m benchmarks.intervals PRESET data.source=PATH predictor=KIND [KEY=VALUE...]

Each of three seeds also cuts any splits that the source lacks.
"""

import statistics
import sys

import torch

from geolip_experiments.config import load_config
from geolip_experiments.fitting import fit_tuned
from geolip_experiments.preparation import Setup
from geolip_experiments.tasks import Supervised


def coverage(setup: Setup) -> float:
    assert isinstance(setup.task, Supervised)
    model = fit_tuned(setup.task, setup.data, str(setup.config.predictor))
    task = model.task
    assert isinstance(task, Supervised)
    with torch.no_grad():
        rows = task.hold_out(model.network, task.split_of(setup.data, "test").batches(256))
    answers = task.answers(rows["outputs"])
    pairs = zip((each["interval"] for each in answers), rows["truth"].tolist(), strict=True)
    return 100 * statistics.fmean(low <= truth <= high for (low, high), truth in pairs)


if __name__ == "__main__":
    preset, *overrides = sys.argv[1:]
    configs = (load_config(preset, overrides, {"data.split_seed": seed}) for seed in range(3))
    shares = [coverage(Setup.load(config)) for config in configs]
    print(f"{statistics.fmean(shares):.1f} ± {statistics.stdev(shares):.1f}% of the test rows")
