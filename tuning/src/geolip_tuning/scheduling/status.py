"""What `geolip status` shows of a running sweep."""

import platform
from collections import Counter
from collections.abc import Mapping
from typing import Any

from geolip_tuning.scheduling.display import Display
from geolip_tuning.scheduling.queue import TrialQueue


def status(display: Display, run_id: str, places: Mapping[int, dict[str, str]]) -> dict[str, Any]:
    """`places` has the tags of each running trial, which say where it is."""
    queue, leaderboard = display.queue, display.study.leaderboard()
    return {
        "name": queue.space.config.name,
        "study": display.study.database.name,
        "run_id": run_id,
        "host": platform.node(),
        "metric": display.metric,
        "best": leaderboard.trials[0].value if leaderboard.trials else None,
        "trials": dict(Counter(trial.state for trial in leaderboard.trials)),
        "seconds": queue.seconds,
        "seconds_left": _seconds_left(queue),
        "running": [
            {
                "number": number,
                "repeat_of": (result := display.study.results[number]).repeat_of,
                "host": tags.get("worker.host"),
                "device": f"GPU {gpus}"
                if (gpus := tags.get("worker.gpus"))
                else tags.get("device"),
                "epochs": result.epochs,
                "value": result.value,
                "pace": display.paces.get(number, ""),
                "params": result.settings,
            }
            for number, tags in places.items()
        ],
    }


def _seconds_left(queue: TrialQueue) -> float | None:
    """By `sweep.time`, or by the pace so far if `sweep.trials` would end it sooner."""
    sweep, results = queue.sweep, queue.study.results.values()
    ends = [] if sweep.seconds is None else [max(0, queue.seconds_left())]
    done = [each for each in results if each.finished or each.state == "PAUSED"]
    if sweep.trials and done:
        repeats = sum(each.repeat_of is not None for each in results)
        rest = max(sweep.trials + repeats, len(results)) - len(done)
        confirming = 0 if repeats else queue.confirmation.seconds()
        ends.append(rest * queue.seconds / len(done) + confirming)
    return min(ends, default=None)
