"""Who has which GPUs, cores and watts, and what is free."""
