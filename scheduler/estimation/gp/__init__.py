"""The statistical estimate, from Gaussian processes over the Catalog."""
