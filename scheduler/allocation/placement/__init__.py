"""Chooses the waiting jobs that start, their GPUs, and every job's share of its nodes."""
