"""Where a run computes, and in what precision."""

import gc
import os
import re
import shutil
import subprocess
import warnings
from contextlib import suppress
from functools import cache

import torch

from geolip_data.core import memory_bytes
from geolip_experiments.errors import UserError

_INSTALL = "pip install --force-reinstall torch torchvision"
_OLDER_CUDA = f"{_INSTALL} --index-url https://download.pytorch.org/whl/cu126"
_BLACKWELL = 10  # the first generation for which that older build has no kernels
USE_THE_CPU = "To train on the CPUs instead, set train.device=cpu."
_FAULT = re.compile(r"CUDA (driver )?error|CUBLAS_STATUS|CUDNN_STATUS|cuDNN error|NCCL error")


def pick_device(name: str = "auto") -> torch.device:
    if name == "auto":
        name = "cpu" if cuda_problem() else "cuda"
    device = torch.device(name)
    if device.type == "cuda" and (problem := cuda_problem()):
        raise UserError(f"train.device is {name}, but {problem}")
    if device.type != "cpu":
        found = torch.get_device_module(device).device_count()
        if (device.index or 0) >= found:
            raise UserError(f"train.device is {name}, and torch finds {found} such devices here.")
    return device


def device_or_best(name: str) -> torch.device:
    """For a trained model: the device that its config names, if this machine has it."""
    with suppress(UserError):
        return pick_device(name)
    return pick_device()


def check_no_idle_gpu(name: str) -> None:
    """Hours on the CPU are not what the owner of a GPU has asked for, unless it was hidden."""
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    if name == "auto" and not is_hidden and (problem := cuda_problem()) and nvidia_smi("-L"):
        raise UserError(f"This machine has a GPU, but {problem}\n{USE_THE_CPU}")


def cuda_problem() -> str:
    """Why torch cannot train on CUDA here, and what to do about it. Empty if it can."""
    build = f"torch {torch.__version__}"
    if not torch.backends.cuda.is_built():
        return f"{build} was built without CUDA. Install a build that has it: {_INSTALL}"
    with warnings.catch_warnings(action="ignore"):  # torch's own say less than this
        if torch.cuda.is_available():
            major, minor = torch.cuda.get_device_capability()
            built = [int(n) for a in torch.cuda.get_arch_list() for n in re.findall(r"_(\d+)", a)]
            # Kernels run on the later GPUs of their own generation, and on no other.
            if torch.version.hip or any(10 * major <= n <= 10 * major + minor for n in built):
                return ""
            command = _OLDER_CUDA if major < _BLACKWELL else _INSTALL
            name = torch.cuda.get_device_name()
            return f"{build} has no kernels for the {name}. Install one that has: {command}"
    driver = re.search(r"CUDA Version: *(\d+)\.\d+", nvidia_smi())
    if driver and int(driver[1]) < int(str(torch.version.cuda or 0).partition(".")[0]):
        majors = re.findall(r"(\d+)\.", nvidia_smi("--query-gpu=compute_cap", "--format=csv"))
        is_old = all(int(major) < _BLACKWELL for major in majors)
        return (
            f"{build} needs a driver for CUDA {torch.version.cuda}, and this one is for CUDA "
            f"{driver[1]}. Update the driver"
            + (f", or install an older build: {_OLDER_CUDA}" if is_old else ".")
        )
    return "torch finds no GPU here. Check nvidia-smi and CUDA_VISIBLE_DEVICES."


@cache
def nvidia_smi(*arguments: str) -> str:
    """What NVIDIA's driver says, if there is one."""
    if not shutil.which("nvidia-smi"):
        return ""
    done = subprocess.run(["nvidia-smi", *arguments], capture_output=True, text=True)
    return "" if done.returncode else done.stdout.strip()


def release_device() -> None:
    """Give back what finished work held on the GPU. The compiler's cache on disk stays."""
    if torch.cuda.is_initialized():
        torch.compiler.reset()
        gc.collect()
        torch.cuda.empty_cache()


def is_device_fault(error: BaseException) -> bool:
    """After one of these, every later call on the device in this process may fail too."""
    if isinstance(error, torch.OutOfMemoryError):
        return False
    return isinstance(error, torch.AcceleratorError) or bool(_FAULT.search(str(error)))


def random_state(device: torch.device) -> dict[str, torch.Tensor]:
    states = {"cpu": torch.get_rng_state()}
    if device.type != "cpu":
        states[device.type] = torch.get_device_module(device).get_rng_state(device)
    return states


def set_random_state(states: dict[str, torch.Tensor], device: torch.device) -> None:
    torch.set_rng_state(states["cpu"])
    if device.type != "cpu" and device.type in states:
        torch.get_device_module(device).set_rng_state(states[device.type], device)


def autocast(device: torch.device, precision: str) -> torch.autocast:
    native = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    enabled = precision == "bf16" or (precision == "auto" and native)
    return torch.autocast(device.type, torch.bfloat16, enabled=enabled)


def check_fits(parameters: int, device: torch.device) -> None:
    """Training holds a weight, its gradient and two moments, of four bytes each."""
    on_gpu = device.type == "cuda"
    memory = torch.cuda.get_device_properties(device).total_memory if on_gpu else memory_bytes()
    if 16 * parameters > memory:
        raise UserError(
            f"Out of memory: the model has {parameters:,} parameters, which take "
            f"{16 * parameters / 2**30:,.1f} GiB to train, and "
            f"{device if on_gpu else 'this machine'} has {memory / 2**30:,.1f} GiB. Lower "
            "model.d_model or model.n_layers."
        )
