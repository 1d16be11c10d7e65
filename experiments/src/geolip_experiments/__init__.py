"""Run configs, tasks, the training loop, MLflow tracking and the registry.

Only `geolip_experiments.tasks.Task` is public, and `geolip_lab` offers it too.
"""
