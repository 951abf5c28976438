"""Works out which workload a job is: first from its command, then from its own measurements."""
