"""Chooses the waiting jobs that start, and their GPUs."""
