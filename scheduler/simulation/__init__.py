"""What simulated GPUs really do. Estimators never see this, only observations of it."""
