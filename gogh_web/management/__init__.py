"""The commands of `gogh-server`."""
