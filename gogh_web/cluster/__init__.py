"""The site, its nodes and their GPUs."""
