"""What a container adds to a job's start: the time from its submission to its first instruction.

    python -m benchmarks.containers

It needs Apptainer on PATH, and builds an image of a few megabytes. The registry is on loopback.
"""

import argparse
import os
import statistics
import sys
import tempfile
import time
from contextlib import redirect_stdout
from pathlib import Path

from scheduler.text_tables import table
from tests.support.images import Images, apptainer
from tests.support.stack import BIN, EmbeddedStack

CLOCK = ["bash", "-c", "echo $EPOCHREALTIME"]


def start_s(stack: EmbeddedStack, image: str, cache: Path) -> float:
    variables = {"APPTAINER_CACHEDIR": str(cache), "APPTAINER_NO_HTTPS": "1"}
    began_s = time.time()
    job_id = stack.submit(CLOCK, image=image, environment=variables)
    assert stack.wait_for_state(job_id)["state"] == "succeeded", stack.log(job_id)
    time.sleep(1.0)  # The scheduling worker rests after a round.
    return float(stack.log(job_id).split()[-1]) - began_s


def measure(folder: Path, repeats: int) -> dict[str, list[float]]:
    images, cache = Images(folder), folder / "cache"
    path = {"PATH": f"{BIN}:{os.environ['PATH']}:{Path(apptainer()).parent}"}
    stack = EmbeddedStack(folder / "home", "--idle", "--gpus", "v100=1", environment=path)
    with images.registry() as (address, _), stack:
        forms = {
            "none": "",
            "folder": str(images.sandbox),
            ".sif": str(images.sif),
            ".sqsh": str(images.sqsh),
            "docker://, cached": f"docker://{address}/lab/box:1",
        }
        start_s(stack, forms["docker://, cached"], cache)
        turns = [[start_s(stack, image, cache) for image in forms.values()] for _ in range(repeats)]
    return dict(zip(forms, map(list, zip(*turns, strict=True)), strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=9)
    repeats = parser.parse_args().repeats
    with tempfile.TemporaryDirectory() as folder, redirect_stdout(sys.stderr):
        times_s = measure(Path(folder), repeats)
    medians_s = {form: statistics.median(each) for form, each in times_s.items()}
    rows = [
        [form, f"{1000 * median_s:.0f}", f"{1000 * (median_s - medians_s['none']):.0f}"]
        for form, median_s in medians_s.items()
    ]
    print(table(["image", "median start (ms)", "added (ms)"], rows, text_columns=1))


if __name__ == "__main__":
    main()
