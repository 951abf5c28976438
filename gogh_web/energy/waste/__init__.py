"""Finds GPUs that are held and not used, and gives advice on waste."""
