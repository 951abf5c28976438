"""Measures a running job's speed at several core counts, in place."""
