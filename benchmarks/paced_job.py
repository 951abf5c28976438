"""A stand-in for a training script, paced by the clock so that a busy machine does not slow it."""

import argparse
import json
import random
import time
from collections.abc import Iterable
from pathlib import Path


def steps_of(epoch: int, options: argparse.Namespace) -> Iterable[int]:
    if options.style == "bar":
        from tqdm import tqdm

        return tqdm(range(options.per_epoch), desc=f"Epoch {epoch + 1}/{options.epochs}")
    return range(options.per_epoch)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--style", choices=["bar", "log", "hook", "quiet"], required=True)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--config", type=Path, help="a JSON file that gives the epochs")
    parser.add_argument("--per-epoch", type=int, default=100, help="steps")
    parser.add_argument("--step-ms", type=int, default=60)
    parser.add_argument("--start-ms", type=int, default=5000)
    parser.add_argument("--check-ms", type=int, default=0, help="validation after each epoch")
    parser.add_argument("--end-ms", type=int, default=0)
    parser.add_argument("--noise", type=int, default=0, help="percent by which runs differ")
    options = parser.parse_args()
    if options.config:
        options.epochs = json.loads(options.config.read_text())["epochs"]
    due_s = time.monotonic()

    def spend(time_ms: float) -> None:
        nonlocal due_s
        due_s += time_ms / 1000
        time.sleep(max(0.0, due_s - time.monotonic()))

    pace = random.lognormvariate(0, options.noise / 100)
    spend(options.start_ms * random.lognormvariate(0, 3 * options.noise / 100))
    for epoch in range(options.epochs):
        for step in steps_of(epoch, options):
            spend(options.step_ms * pace)
            done = epoch * options.per_epoch + step + 1
            if options.style == "log" and done % 10 == 0:
                print(f"step {done} | loss {1 / done:.4f}", flush=True)
            elif options.style == "hook":
                import gogh_client

                gogh_client.step()
        spend(options.check_ms)
    spend(options.end_ms)


if __name__ == "__main__":
    main()
