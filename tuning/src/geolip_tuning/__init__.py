"""Sweeps on Ray Tune and Optuna. Private to the lab."""
