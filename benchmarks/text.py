"""The text presets beside their baselines, on three seeds.

python -m benchmarks.text classify FILE    # beside TF-IDF with logistic regression
python -m benchmarks.text language FILE    # beside the plain control, on equal tokens
"""

import statistics
import sys

from geolip_experiments.config import load_config
from geolip_experiments.home import Home
from geolip_experiments.preparation import Setup
from geolip_experiments.tasks import load_data
from geolip_experiments.training.loop import Trainer


def over_seeds(preset: str, source: str, architecture: str) -> None:
    results = []
    for seed in range(3):
        settings = {"data.source": source, "seed": seed, "model.architecture": architecture}
        config = load_config(preset, settings)
        trainer = Trainer(config, data := load_data(config, Home().datasets))
        *_, last = trainer.epochs()
        model, seconds = trainer.best_model(), last.metrics["time/total_seconds"]
        assert data.test
        results.append(model.scores | model.score(data.test, "test") | {"seconds": seconds})
    print(f"{architecture}, {trainer.task.count_parameters():,} parameters:")
    for key in results[0]:
        values = [result[key] for result in results]
        print(f"    {key} {statistics.mean(values):.4f} ± {statistics.stdev(values):.4f}")


def tf_idf(source: str) -> None:
    print(*Setup.load(load_config("text", {"data.source": source})).baselines)


if __name__ == "__main__":
    part, file = sys.argv[1:]
    for each in ("geometric", "plain"):
        over_seeds({"classify": "text", "language": "shakespeare"}[part], file, each)
    if part == "classify":
        tf_idf(file)
