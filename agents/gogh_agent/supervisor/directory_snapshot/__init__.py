"""Gives a job the copy of its owner's directory. All of this runs with the job's rights."""
