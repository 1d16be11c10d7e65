"""How much memory this process may count on, and how large a file may be."""

import os
import sys
from contextlib import suppress
from pathlib import Path

from geolip_data.core.errors import DataError

CGROUPS = Path("/sys/fs/cgroup")
OWN_CGROUPS = Path("/proc/self/cgroup")

MAX_BYTES = 2 << 30  # of a table or a text
MAX_CELL = 16 << 20
MAX_COLUMNS = 20_000
MAX_ROWS = 20_000_000
MEMORY_SHARE = 0.25  # reading holds a file's content, and copies of it


def cell_too_large(where: str) -> DataError:
    return DataError(f"{where}: a cell is over the limit of {MAX_CELL >> 20} MiB.")


def check_expanded(path: Path, size: float) -> None:
    """Refuse a table or a text that takes `size` bytes in memory."""
    if size > (limit := min(MAX_BYTES, MEMORY_SHARE * memory_bytes())):
        raise DataError(
            f"{path} takes {size / 2**30:,.1f} GiB to read, over the limit of {limit / 2**30:.2g} "
            "GiB for a table or a text on this machine."
        )


def memory_bytes() -> int:
    """The lowest of `memory_limits`. Windows, where only an ONNX export runs, tells none."""
    return min(memory_limits().values()) if hasattr(os, "sysconf") else sys.maxsize


def memory_limits() -> dict[str, int]:
    """In bytes, by what sets them: the machine, a container's control group, ulimit or Slurm."""
    import resource  # which Windows lacks

    limits = {"the machine": os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")}
    if grouped := _cgroup_limits():
        limits["its control group"] = min(grouped)
    own = [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    if own := [limit for limit in own if limit != resource.RLIM_INFINITY]:
        limits["ulimit"] = min(own)
    per_cpu, cpus, per_node = (
        int(os.environ.get(f"SLURM_{name}") or 0)
        for name in ("MEM_PER_CPU", "CPUS_ON_NODE", "MEM_PER_NODE")
    )
    if megabytes := per_node or per_cpu * cpus:
        limits["Slurm"] = megabytes << 20
    return limits


def _cgroup_limits() -> list[int]:
    """Those of this process's groups and of all above them, in either version of cgroups."""
    lines = OWN_CGROUPS.read_text().splitlines() if OWN_CGROUPS.exists() else []
    limits = []
    for group in (Path(line.split(":", 2)[2].lstrip("/")) for line in lines):
        for folder in (group, *group.parents):
            for file in (f"{folder}/memory.max", f"memory/{folder}/memory.limit_in_bytes"):
                with suppress(OSError, ValueError):  # absent, or "max"
                    limits.append(int((CGROUPS / file).read_text()))
    return limits
