"""A loop that only prints."""

import argparse
import time

STEP_S = {"small": 0.05, "big": 0.125, "wide": 0.1, "deep": 0.2}

parser = argparse.ArgumentParser()
parser.add_argument("--model", choices=STEP_S)
parser.add_argument("--seed", type=int)
step_s = STEP_S[parser.parse_args().model]
began_s = time.monotonic()
for step in range(1, round(9 / step_s) + 1):
    time.sleep(max(0.0, began_s + step * step_s - time.monotonic()))
    if step % 4 == 0:
        print("step", step, "loss", round(1 / step, 4))
