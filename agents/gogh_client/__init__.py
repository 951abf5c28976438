"""The `gogh` command, the API client and the hooks for training code."""
