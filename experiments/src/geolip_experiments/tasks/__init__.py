"""A task says what to read, which network to build, and how to score it.

Each public module `geolip_experiments.tasks.NAME` offers a built-in task as `TASK`.
"""

from geolip_experiments.tasks._evidence import Evidence, Explanation, Token
from geolip_experiments.tasks._fitting import Effort, HeldOut, PredictorTask, pooled, score_of
from geolip_experiments.tasks._interface import Chart, Finding, Task, network_of
from geolip_experiments.tasks._loading import (
    as_user_error,
    load_data,
    locate,
    make_task,
    store_data,
)
from geolip_experiments.tasks._lookup import built_in_task, task_class
from geolip_experiments.tasks._memory import memory_findings, sphere_is_full
from geolip_experiments.tasks._schema import schema_for, typed
from geolip_experiments.tasks._shared import reading_of
from geolip_experiments.tasks._supervised import Supervised
from geolip_experiments.tasks._supervised.baselines.ngrams import text_columns
from geolip_experiments.tasks._supervised.encoder_probe import EncoderProbe
