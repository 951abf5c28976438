"""What all steps of a round use: GPU classes, jobs' needs, cached estimates, the solver."""
