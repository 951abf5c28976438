"""Chooses the running jobs that move or are preempted."""
