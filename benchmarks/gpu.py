"""Every test and figure that needs a GPU, within ten minutes. It needs neither Ray nor MLflow.

python -m benchmarks.gpu FOLDER [PART...] [--cifar SOURCE]

Each part runs in a process of its own, is stopped when its time is up, and leaves a log in FOLDER.
"""

import argparse
import subprocess
import sys
import time
from pathlib import Path

TESTS = "experiments/tests/training/test_execution.py"


def parts(cifar: str) -> dict[str, tuple[int, list[str]]]:
    """By name: the seconds allowed, and the module to run with its arguments."""
    recipes, data = "benchmarks.recipes", [f"data.source={cifar}", "--seeds=1"]
    return {
        "tests": (130, ["pytest", "-q", "--noconftest", TESTS, "-k", "gpu or cuda or twenty"]),
        "card": (170, [recipes, "cifar10-card", *data, "--passes=0.8523"]),
        "recipe": (170, [recipes, "cifar10", *data, "--passes=0.92"]),
        "attention": (40, ["benchmarks.attention"]),
        "speed": (70, ["benchmarks.speed", "--presets=vision", "--lengths=65", "--profile"]),
    }


def run(name: str, seconds: int, arguments: list[str], folder: Path) -> bool:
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
    done = [run(name, *known[name], given.folder) for name in given.parts or known]
    sys.exit(not all(done))
