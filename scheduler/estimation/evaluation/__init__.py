"""Scores the estimators on held-out rows."""
