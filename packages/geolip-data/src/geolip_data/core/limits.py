"""How much memory this process may count on."""

import os
from contextlib import suppress
from pathlib import Path

CGROUPS = Path("/sys/fs/cgroup")
OWN_CGROUPS = Path("/proc/self/cgroup")


def memory_bytes() -> int:
    """The lowest of `memory_limits`."""
    return min(memory_limits().values())


def memory_limits() -> dict[str, int]:
    """In bytes, by what sets them: the machine, a control group such as a container's, or Slurm."""
    limits = {"the machine": os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")}
    if grouped := _cgroup_limits():
        limits["its control group"] = min(grouped)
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
