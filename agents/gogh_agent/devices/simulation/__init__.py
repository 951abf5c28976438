"""Simulated GPUs, for the demo and for tests."""
