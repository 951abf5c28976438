"""Divides each node, and writes the round's choices down with their reasons."""
