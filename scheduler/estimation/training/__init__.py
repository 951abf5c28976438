"""Trains the kernels and the networks."""
