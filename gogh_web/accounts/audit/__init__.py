"""What admins have done, kept for good."""
