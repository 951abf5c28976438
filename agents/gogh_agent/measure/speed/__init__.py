"""Reads a job's speed. In the supervisor, output becomes readings and readings become advances;
in the agent, which knows partners and watts, advances become speed samples.
"""
