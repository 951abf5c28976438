"""What is read off a workload and its rows, for the processes and the networks."""
