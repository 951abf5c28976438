width: 16
step_s: 0.05
