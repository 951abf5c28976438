"""Chooses where jobs run: a snapshot goes in, a plan comes out."""
