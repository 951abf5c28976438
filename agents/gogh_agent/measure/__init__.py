"""Measures a job's speed and its need for cores, and the host's energy."""
