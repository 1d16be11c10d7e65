"""Where a run computes, and in what precision."""

import torch

from geolip_experiments.errors import UserError


def pick_device(name: str = "auto") -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    device = torch.device(name)
    if device.type != "cpu":
        found = torch.get_device_module(device).device_count()
        if (device.index or 0) >= found:
            raise UserError(f"train.device is {name}, and torch finds {found} such devices here.")
    return device


def autocast(device: torch.device, precision: str) -> torch.autocast:
    native = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    enabled = precision == "bf16" or (precision == "auto" and native)
    return torch.autocast(device.type, torch.bfloat16, enabled=enabled)
