"""A preset beside its baselines and the plain control, on three seeds.

python -m benchmarks.pretrained PRESET data.source=PATH [KEY=VALUE...]
"""

import statistics
import sys
import time

from geolip_experiments.config import load_config, override
from geolip_experiments.preparation import Setup
from geolip_experiments.training.loop import Trainer

SEEDS = range(3)


def main(preset: str, *overrides: str) -> None:
    setup = Setup.load(load_config(preset, overrides))
    keys = f"val/{setup.task.metric}", f"test/{setup.task.metric}"
    assert setup.data.test
    for baseline in setup.baselines:
        print(baseline["name"], *(f"{key} {baseline['metrics'][key]:.4f}" for key in keys))
    own = setup.config.model.architecture  # the read-out's controls are in benchmarks.readout
    for architecture in [own, "plain"] if own == "geometric" else [own]:
        results, start = [], time.monotonic()
        for seed in SEEDS:
            config = override(setup.config, {"seed": seed, "model.architecture": architecture})
            list((trainer := Trainer(config, setup.data)).epochs())
            model = trainer.best_model()
            results.append(model.scores | model.score(setup.data.test, "test"))
        scores = {key: [result[key] for result in results] for key in keys}
        cells = (
            f"{k} {statistics.mean(v):.4f} ± {statistics.stdev(v):.4f}" for k, v in scores.items()
        )
        print(
            architecture,
            *cells,
            f"{(time.monotonic() - start) / len(SEEDS):.0f} s a run",
            flush=True,
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
