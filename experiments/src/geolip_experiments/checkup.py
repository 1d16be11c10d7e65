"""What this machine will train with and why, and whether that gives the CPU's results."""

import platform
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

from geolip_data.core import memory_limits
from geolip_experiments.config import load_config
from geolip_experiments.device import cuda_problem, nvidia_smi, release_device
from geolip_experiments.machine import cpu_limits
from geolip_experiments.tasks import load_data
from geolip_experiments.training.loop import Trainer, describe_failure

TRIAL = {"data.limit": 128, "train.batch_size": 16, "train.epochs": 1, "model.dropout": 0}
TOLERANCE = {"float32": 0.005, "bf16": 0.05}  # of the CPU's validation loss


def check_machine() -> dict[str, Any]:
    """`facts` in words, the `trainings` that were compared, and any `problems`."""
    (cpus_by, cpus), (memory_by, memory) = (
        min(limits.items(), key=lambda item: item[1]) for limits in (cpu_limits(), memory_limits())
    )
    libraries = ("geolip-lab", "torch", "ray", "mlflow", "optuna")
    gpus = nvidia_smi("--query-gpu=name,memory.total,driver_version", "--format=csv,noheader")
    problem, devices = cuda_problem(), ["cpu"]
    if not problem:
        devices.append("cuda")
    if torch.backends.mps.is_available():
        devices.append("mps")
    facts = {
        "host": platform.node(),
        "platform": f"{platform.platform()}, Python {platform.python_version()}",
        "versions": ", ".join(f"{name} {version(name)}" for name in libraries),
        "CPUs": f"{cpus}, the limit of {cpus_by}",
        "memory": f"{memory / 2**30:.1f} GiB, the limit of {memory_by}",
        "NVIDIA GPUs": "; ".join(gpus.splitlines()) or "none",
        "torch's CUDA": torch.version.cuda or "none",
        "trains on": ("the CPU" + (f", since {problem}" if gpus else "")) if problem else "CUDA",
    }
    trainings = _trainings(devices)
    problems = [f"It has a GPU, but {problem}"] if gpus and problem else []
    for each in (each for each in trainings if not each["agrees"]):
        what = each["note"] if each["loss"] is None else "its loss differs from the CPU's"
        problems.append(f"{each['device']}, {each['execution']}, {each['precision']}: {what}")
    return {"facts": facts, "trainings": trainings, "problems": problems}


def _trainings(devices: list[str]) -> list[dict[str, Any]]:
    """The first is the CPU's eager one, with which the others are compared."""
    ways = {
        "cpu": [("eager", "float32"), ("compile", "float32")],
        "cuda": [("eager", "float32"), ("eager", "bf16"), ("graph", "bf16"), ("compile", "bf16")],
        "mps": [("eager", "float32")],
    }
    data, rows = load_data(load_config("smoke", TRIAL), Path()), list[dict[str, Any]]()
    for device in devices:
        for execution, precision in ways[device]:
            way = {"device": device, "execution": execution, "precision": precision}
            config = load_config("smoke", TRIAL | {f"train.{k}": v for k, v in way.items()})
            try:
                [report] = (trainer := Trainer(config, data)).epochs()
            except Exception as error:  # which is what the user has come to see
                failure = {"loss": None, "agrees": False, "note": describe_failure(error)}
                rows.append(way | failure)
                continue
            loss = report.metrics["val/loss"]
            expected = (rows[0]["loss"] if rows else None) or loss
            agrees = abs(loss - expected) <= TOLERANCE[precision] * expected
            rows.append(way | {"loss": loss, "agrees": agrees, "note": trainer.step.notice})
            release_device()
    return rows
