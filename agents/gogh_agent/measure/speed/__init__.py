"""Reads a job's speed. In the supervisor, output becomes readings and readings become events;
in the agent, which knows partners and watts, events become speed samples.
"""
