"""A training step of `long-text` beside the plain control of equal size, at two lengths.

python -m benchmarks.long_context TEXT [--lengths 2048 16384] [--rounds 3]
"""

import argparse
from functools import partial

from benchmarks.speed import peak_bytes
from benchmarks.timing import race
from geolip_experiments.config import load_config
from geolip_experiments.home import Home
from geolip_experiments.tasks import load_data
from geolip_experiments.training.loop import Trainer

MODELS = {
    "ours": [],
    "plain": ["model.architecture=plain", "model.window=null"],
    "plain with the window": ["model.architecture=plain"],
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text")
    parser.add_argument("--lengths", type=int, nargs="+", default=[2048, 16384])
    parser.add_argument("--rounds", type=int, default=3)
    given = parser.parse_args()
    steps = {}
    for length in given.lengths:
        base = load_config("long-text", [f"data.source={given.text}", f"data.max_length={length}"])
        data = load_data(base, Home().datasets)
        for name, changes in MODELS.items():
            trainer = Trainer(load_config(base, changes), data)
            batch = next(iter(trainer.train_split.batches(1)))
            steps[name, length] = partial(trainer.step, batch, 0.5)
            print(f"{name}, {length:,} tokens: {trainer.task.count_parameters():,} parameters")
    seconds = dict(zip(steps, race(list(steps.values()), given.rounds), strict=True))
    for (name, length), taken in seconds.items():
        ratio = taken / seconds["ours", length]
        print(
            f"{name}, {length:,} tokens: {taken:.2f} s, {ratio:.2f} times "
            f"ours; a token takes {taken / length * 1e6:.0f} µs and "
            f"{peak_bytes(steps[name, length]) / length / 1e3:.1f} kB",
            flush=True,
        )


if __name__ == "__main__":
    main()
