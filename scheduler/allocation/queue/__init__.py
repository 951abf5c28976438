"""The order of the queue, and the GPUs reserved for its first jobs."""
