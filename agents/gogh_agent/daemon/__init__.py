"""The agent's loop: it reports to the server and carries out the desired state."""
