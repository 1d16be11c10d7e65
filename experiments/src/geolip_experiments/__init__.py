"""Run configs, tasks, the training loop, MLflow tracking and the registry. Private to the lab."""
