"""The agent's state directory, and each attempt's folder in it."""
