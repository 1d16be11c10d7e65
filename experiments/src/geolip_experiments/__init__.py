"""Run configs, tasks, the training loop, MLflow tracking and the registry.

Only `geolip_experiments.tasks.Task` is public, and `geolip_lab` offers it too.
"""

# Together, or a registered model that MLflow loads later would bring another release's copy of one.
import geolip_data  # noqa: F401
import geolip_model  # noqa: F401
