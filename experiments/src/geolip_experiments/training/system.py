"""What training takes from its machine, for the System metrics tab of the MLflow UI."""

import time

import psutil
import torch


class Meter:
    """Measures this process."""

    def __init__(self, device: torch.device) -> None:
        self.device, self._cpu, self._wall = device, time.process_time(), time.perf_counter()

    def read(self) -> dict[str, float]:
        """The cores are a mean since the last reading."""
        cpu, wall = time.process_time(), time.perf_counter()
        found = {
            "system/cpu_cores": (cpu - self._cpu) / (wall - self._wall),
            "system/memory_megabytes": psutil.Process().memory_info().rss / 1e6,
        }
        if self.device.type == "cuda":
            found["system/gpu_memory_megabytes"] = torch.cuda.memory_reserved(self.device) / 1e6
        self._cpu, self._wall = cpu, wall
        return found
