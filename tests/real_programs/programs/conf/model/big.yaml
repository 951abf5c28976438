width: 64
step_s: 0.125
