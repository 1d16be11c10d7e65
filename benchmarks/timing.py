"""Timing rivals in turn, so that a busy machine slows them alike."""

import statistics
import time
from collections.abc import Callable, Sequence

import torch

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


def race(rivals: Sequence[Callable[[], object]], rounds: int) -> list[float]:
    """Each rival's median seconds, after a round to warm up."""
    times: list[list[float]] = [[] for _ in rivals]
    for _ in range(rounds + 1):
        for rival, record in zip(rivals, times, strict=True):
            start = time.perf_counter()
            rival()
            torch.get_device_module(DEVICE).synchronize()
            record.append(time.perf_counter() - start)
    return [statistics.median(record[1:]) for record in times]
