"""Writes the round's choices down as a plan, with their reasons."""
