"""The GPUs of a node: each vendor's back end, simulated GPUs, power limits and energy."""
