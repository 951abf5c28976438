"""Rounds: the database becomes a snapshot, and a plan becomes attempts."""
