"""The whole system on one machine, as `gogh-server up` runs it."""
