"""Reads results: tables, summaries and the MLflow UI. Private to the lab."""
