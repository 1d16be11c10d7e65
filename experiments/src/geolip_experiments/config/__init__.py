"""One typed tree of settings. Files, overrides and sweep samples all enter through `build`."""

from geolip_experiments.config.building import build, differences, flatten, override
from geolip_experiments.config.files import dump, load_config, preset_names, preset_text
from geolip_experiments.config.schema import Config
from geolip_experiments.config.search import Range, Scalar, Settings, SweepConfig

__all__ = [
    "Config",
    "Range",
    "Scalar",
    "Settings",
    "SweepConfig",
    "build",
    "differences",
    "dump",
    "flatten",
    "load_config",
    "override",
    "preset_names",
    "preset_text",
]
