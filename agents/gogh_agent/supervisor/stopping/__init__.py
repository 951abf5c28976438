"""Stops a job in good order: time limits, warnings, and saving a checkpoint."""
