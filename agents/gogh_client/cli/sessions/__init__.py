"""Connections into a job: SSH, in a tunnel through the server."""
