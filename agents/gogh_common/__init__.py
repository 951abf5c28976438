"""What the server, the agent and the client must agree on. It needs only the standard library."""
