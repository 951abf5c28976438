"""Predicts speed and power (P1) and refines the predictions with measurements (P2)."""
