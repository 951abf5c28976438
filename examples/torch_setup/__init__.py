"""Matches torch to the machine's GPUs, for the examples and for `./run`."""
