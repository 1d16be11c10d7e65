"""A task says what to read, which network to build, and how to score it.

Each public module `geolip_experiments.tasks.NAME` offers a built-in task as `TASK`.
"""

from geolip_experiments.tasks._interface import Chart, Finding, Task
from geolip_experiments.tasks._lookup import (
    as_user_error,
    captured_source,
    keep_task,
    load_data,
    locate,
    make_task,
    receive_config,
    store_data,
    task_class,
)
from geolip_experiments.tasks._schema import check_config, schema_of
