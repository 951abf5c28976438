"""The server's side of the agent protocol."""
