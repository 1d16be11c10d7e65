"""A preset beside its plain control: time by epoch, time to a score, and the scores over seeds.

python -m benchmarks.recipes PRESET [KEY=VALUE...] [--seeds 3] [--passes 0.8523] [--vary "K=V"...]

With `--vary`, each change is tried alone on both architectures, and only validation data is
scored. It needs neither Ray nor MLflow.
"""

import argparse
import statistics

from geolip_data import Dataset
from geolip_experiments.config import Config, load_config
from geolip_experiments.device import release_device
from geolip_experiments.home import Home
from geolip_experiments.tasks import load_data
from geolip_experiments.training.loop import Trainer


def run(config: Config, data: Dataset, passes: float | None, test: bool) -> dict[str, float]:
    release_device()
    trainer = Trainer(config, data)
    history = [report.metrics for report in trainer.epochs()]
    first, *later = (epoch["time/epoch_seconds"] for epoch in history)
    model, usual = trainer.best_model(), statistics.median(later or [first])
    metric = f"val/{trainer.task.metric}"
    found = {"parameters": trainer.task.count_parameters(), metric: model.scores[metric]}
    found |= {"epoch seconds": usual, "warm-up and compile seconds": max(0, first - usual)}
    found["all seconds"] = history[-1]["time/total_seconds"]
    if passes:
        times = (epoch["time/total_seconds"] for epoch in history if epoch[metric] > passes)
        found[f"seconds to pass {passes}"] = next(times, float("inf"))
    print(f"    seed {config.seed}, {trainer.step.mode}: {found[metric]:.4f} {trainer.step.notice}")
    return found | (model.score(data.test, "test") if test and data.test else {})


def summary(runs: list[dict[str, float]]) -> str:
    def spread(values: list[float]) -> str:
        mean = f"{statistics.fmean(values):,.6g}"
        steady = len(set(values)) == 1 or float("inf") in values
        return mean if steady else f"{mean} ± {statistics.stdev(values):.2g}"

    return "; ".join(f"{key} {spread([each[key] for each in runs])}" for key in runs[0])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("preset")
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--passes", type=float, help="a validation score to time")
    parser.add_argument("--vary", nargs="+", default=[], help="changes to try one at a time")
    parser.add_argument("--architectures", nargs="+", default=["geometric", "plain"])
    arguments = parser.parse_args()
    base = load_config(arguments.preset, arguments.overrides)
    loaded = load_data(base, Home().datasets)
    for change in ("", *arguments.vary):
        for architecture in arguments.architectures:
            print(f"{architecture} {change}", flush=True)
            settings = [f"model.architecture={architecture}", *change.split()]
            configs = (load_config(base, [*settings, f"seed={n}"]) for n in range(arguments.seeds))
            results = [run(each, loaded, arguments.passes, not arguments.vary) for each in configs]
            print(f"    {summary(results)}", flush=True)
