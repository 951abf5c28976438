"""What the agent watches so that a stop costs nothing: a replica's use, and a job's saving."""
