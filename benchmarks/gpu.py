"""Every test and figure that needs a GPU, within ten minutes. It needs neither Ray nor MLflow.

python -m benchmarks.gpu FOLDER [PART...] [--cifar SOURCE]

Each part runs in a process of its own, is stopped when its time is up, and leaves a log in FOLDER.
"""

import argparse
import subprocess
import sys
import time
from pathlib import Path

SECONDS = 570
WAYS = ["train.precision=float32", "train.execution=graph", "train.execution=compile"]


def parts(cifar: str) -> dict[str, tuple[int, list[str]]]:
    """By name, the most valuable first: the seconds allowed, and the module with its arguments."""

    def recipe(preset: str, *overrides: str) -> list[str]:
        options = ["--seeds=1", "--architectures=geometric"]
        return ["benchmarks.recipes", preset, f"data.source={cifar}", *overrides, *options]

    steps = recipe("cifar10-card", "train.epochs=3", "train.execution=eager")
    return {
        "card": (300, [*recipe("cifar10-card"), "--passes=0.8523"]),
        "steps": (120, [*steps, "--vary", *WAYS]),
        "read-out": (60, ["benchmarks.readout_speed"]),
        "tests": (150, ["pytest", "-q", "-m", "gpu", "-n", "6", "experiments/tests/training"]),
        "recipe": (200, [*recipe("cifar10"), "--passes=0.92"]),
        "attention": (40, ["benchmarks.attention"]),
    }


def run(name: str, seconds: float, arguments: list[str], folder: Path) -> bool:
    start = time.monotonic()
    with (folder / f"{name}.log").open("w") as log:
        try:
            command = [sys.executable, "-u", "-m", *arguments]
            status = subprocess.run(command, stdout=log, stderr=log, timeout=seconds).returncode
            outcome = f"failed with status {status}" if status else "done"
        except subprocess.TimeoutExpired:
            outcome = "out of time"
    print(f"{name}: {outcome} after {time.monotonic() - start:.0f} s", flush=True)
    return outcome == "done"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("parts", nargs="*", help="default: all")
    parser.add_argument("--cifar", default="cifar10", help="a copy, if it cannot be downloaded")
    given = parser.parse_args()
    given.folder.mkdir(parents=True, exist_ok=True)
    known = parts(given.cifar)
    end, done = time.monotonic() + SECONDS, []
    for name in given.parts or known:
        allowed, arguments = known[name]
        done.append(run(name, min(allowed, end - time.monotonic()), arguments, given.folder))
    sys.exit(not all(done))
