"""One typed tree of settings, as far as it can be known without importing a task."""

from geolip_experiments.schema.keys import keys_of
from geolip_experiments.schema.references import (
    modules_of,
    names_a_class,
    own_classes,
    references,
)
from geolip_experiments.schema.search import (
    DURATION,
    TOLERANCE,
    Range,
    Scalar,
    Settings,
    SweepConfig,
    seconds_in,
)
from geolip_experiments.schema.section import Options, Role
from geolip_experiments.schema.syntax import MAX_BYTES, parse, to_yaml
from geolip_experiments.schema.task_names import BUILT_IN_TASKS, TASK_FORMS
from geolip_experiments.schema.tree import READOUT_IGNORES, Config
from geolip_experiments.schema.validation import differences, flatten, outline, read, validate
