"""Jobs, their attempts and their logs."""
