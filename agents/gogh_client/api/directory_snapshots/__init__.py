"""Sends a directory as it is now, so that a job can run in a copy of it."""
