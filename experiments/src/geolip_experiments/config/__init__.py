"""A run's config. Files, overrides and sweep samples all enter through `build`."""

from geolip_experiments.config.building import (
    MAX_VARIANTS,
    build,
    check_start,
    keep_code,
    override,
    read_by,
)
from geolip_experiments.config.files import (
    Overrides,
    dump,
    load_config,
    overridden,
    preset_names,
    preset_text,
)
from geolip_experiments.schema import *  # noqa: F403
