"""Passes a job's output to its log and to the files that it named."""
