"""The agent's side of an attempt: launching it, adopting it, and giving it cores."""
