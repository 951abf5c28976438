"""A job's SSH server: its terminal, further commands, its ports and its files."""
