"""Where a sweep is kept: its Optuna study, its trials' files and their MLflow runs."""
