"""The `gogh-agent` command."""
