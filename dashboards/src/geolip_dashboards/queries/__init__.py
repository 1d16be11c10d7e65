"""Runs and sweeps, read back from MLflow as frames."""
