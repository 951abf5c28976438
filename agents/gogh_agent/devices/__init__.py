"""The GPUs of a node: real ones through NVML, or simulated ones."""
