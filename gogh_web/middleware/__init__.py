"""What stands before every view: TLS, limits on senders and rates, and answers to outages."""
