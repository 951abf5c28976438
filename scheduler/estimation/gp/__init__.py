"""The statistical estimate, from Gaussian processes and analogy."""
