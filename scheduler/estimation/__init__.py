"""Predicts speed and power (P1) and refines the predictions with measurements (P2).

The unit of data is a cell: one workload in one place (GPU type and count, power limit, partner).
Priors from GPU specifications give a first value, Gaussian processes learn how the Catalog departs
from it, and the networks correct the result.
"""
