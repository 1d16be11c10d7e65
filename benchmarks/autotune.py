"""Autotune's champion beside its own baselines, on test data.

python -m benchmarks.autotune DATA [--budget 10m] [--task TASK] [KEY=VALUE...]

It runs the command in a new store, so that any encoder's pass is on the clock.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from typing import Any


def autotune(arguments: Sequence[str]) -> tuple[dict[str, Any], float]:
    """Its result, and the seconds that the whole command took."""
    command = [sys.executable, "-m", "geolip_lab", "autotune", *arguments, "--json"]
    with tempfile.TemporaryDirectory() as home:
        start, own = time.monotonic(), {"GEOLIP_HOME": home} | dict(os.environ)
        output = subprocess.run(command, stdout=subprocess.PIPE, check=True, env=own).stdout
        return json.loads(output), time.monotonic() - start


def main(arguments: Sequence[str]) -> None:
    result, seconds = autotune(arguments)
    keys = [result["sweep"]["metric"].replace("val/", split) for split in ("val/", "test/")]
    print(f"{seconds:.0f} s, {len(result['sweep']['trials'])} trials. {result['verdict']}")
    for each in result["predictors"]:
        metrics = each["metrics"] | (
            result["metrics"] if each["run_id"] == result["run_id"] else {}
        )
        print(f"{each['name']}:", *(f"{k} {metrics[k]:.4f}" for k in keys if k in metrics))


if __name__ == "__main__":
    main(sys.argv[1:])
