"""Puts nodes to sleep and wakes them, by the commands of the server's configuration."""
