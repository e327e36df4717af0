"""Scoring a model on a dataset, explaining its errors, and tuning its thresholds."""
