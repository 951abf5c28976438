"""Measures a job's speed.

The supervisor turns output into readings, and those into progress events. The agent, which knows
partners and watts, turns the events into speed samples.
"""
