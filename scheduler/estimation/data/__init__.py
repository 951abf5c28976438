"""Indexes the Catalog's rows, and turns them into features."""
