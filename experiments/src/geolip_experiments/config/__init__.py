"""One typed tree of settings. Files, overrides and sweep samples all enter through `build`."""

from geolip_experiments.config.building import (
    MAX_VARIANTS,
    build,
    check_start,
    differences,
    flatten,
    override,
    read,
)
from geolip_experiments.config.files import (
    Overrides,
    dump,
    load_config,
    overridden,
    preset_names,
    preset_text,
)
from geolip_experiments.config.keys import keys_of
from geolip_experiments.config.schema import Config
from geolip_experiments.config.search import (
    DURATION,
    Range,
    Scalar,
    Settings,
    SweepConfig,
    seconds_in,
)
from geolip_experiments.config.section import Options, Role
from geolip_experiments.config.syntax import MAX_BYTES, parse, to_yaml
from geolip_experiments.config.task_names import BUILT_IN_TASKS, TASK_FORMS
