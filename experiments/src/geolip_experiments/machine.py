"""The platform, and how many of its CPUs this process may use."""

import os
import sys

from geolip_experiments.errors import UserError


def require_supported_platform() -> None:
    if sys.platform not in ("linux", "darwin"):
        raise UserError(
            f"GeoLIP Lab runs on Linux and macOS, and this is {sys.platform}. On Windows, install "
            "it inside WSL: https://learn.microsoft.com/windows/wsl/install"
        )


def allowed_cpus() -> int:
    return min(cpu_limits().values())


def cpu_limits() -> dict[str, int]:
    """By what sets them."""
    import joblib

    limits = {"the machine": os.cpu_count() or 1}
    limits["its affinity or control group"] = joblib.cpu_count()
    if granted := os.environ.get("SLURM_CPUS_ON_NODE"):
        limits["Slurm"] = int(granted)
    return limits
