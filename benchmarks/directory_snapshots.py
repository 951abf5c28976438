"""How long `gogh submit --snapshot` takes for 5,000 files, and how long until its job has started.

    python -m benchmarks.directory_snapshots [--cluster]

The target is a second snapshot, with one file changed, in 2 s. The files are random words, in a git
repository. --cluster uses Postgres and Redis, from GOGH_TEST_POSTGRES_URL and GOGH_TEST_REDIS_URL.
"""

import argparse
import random
import statistics
import sys
import tempfile
import time
from contextlib import redirect_stdout
from datetime import datetime
from pathlib import Path

from scheduler.text_tables import table
from tests.support.stack import ClusterStack, EmbeddedStack, Stack

FILES = 5000
FILES_PER_FOLDER = 20
MEAN_WORDS = 1000
REPEATS = 5
TARGET_S = 2.0


def make_project(root: Path) -> list[Path]:
    draw = random.Random(0)
    words = [draw.randbytes(4).hex() for _ in range(5000)]
    paths = [root / f"p{n // 500}/m{n // FILES_PER_FOLDER}/f{n}.py" for n in range(FILES)]
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(" ".join(draw.choices(words, k=5 + int(draw.expovariate(1 / MEAN_WORDS)))))
    return paths


def submit(stack: Stack, root: Path, changed: Path) -> tuple[float, float]:
    """From typing the command until it has returned, and until the job's command has started."""
    began_s = time.time()
    command = ["tail", "-c", "8", changed.relative_to(root)]
    job_id = int(stack.gogh("submit", "--snapshot", "--", *command, cwd=root).stdout)
    submitted_s = time.time()
    job = stack.wait_for_state(job_id)
    assert stack.log(job_id) == changed.read_text()[-8:], job["reason"]
    return submitted_s - began_s, datetime.fromisoformat(job["started_at"]).timestamp() - began_s


def measure(stack: Stack, root: Path, paths: list[Path]) -> dict[str, list[tuple[float, float]]]:
    stack.run("git", "init", root)
    stack.run("git", "add", ".", cwd=root)
    stack.wait_for_state(stack.submit(["true"]))  # the scheduling worker has loaded its models
    first, later = [submit(stack, root, paths[0])], []
    for repeat in range(REPEATS):
        paths[repeat].write_text(f"changed {repeat}")
        later.append(submit(stack, root, paths[repeat]))
    return {"First snapshot": first, f"One file changed, median of {REPEATS}": later}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cluster", action="store_true")
    is_cluster = parser.parse_args().cluster
    with tempfile.TemporaryDirectory() as scratch, redirect_stdout(sys.stderr):
        root, home = Path(scratch, "project"), Path(scratch, "home")
        paths = make_project(root)
        size_mib = sum(path.stat().st_size for path in paths) / 2**20
        with ClusterStack(home) if is_cluster else EmbeddedStack(home) as stack:
            if is_cluster:
                stack.add_simulated_node("node-a", "v100=1")
            times = measure(stack, root, paths)
    medians = {
        name: list(map(statistics.median, zip(*runs, strict=True))) for name, runs in times.items()
    }
    rows = [[name, *(f"{span_s:.2f}" for span_s in spans_s)] for name, spans_s in medians.items()]
    print(table([f"{FILES:,} files, {size_mib:.0f} MiB", "Submitted, s", "Started, s"], rows, 1))
    slowest_s = max(submitted_s for submitted_s, _ in list(times.values())[-1])
    verdict = "met" if slowest_s <= TARGET_S else "missed"
    print(
        f"The slowest later one took {slowest_s:.2f} s. The target of {TARGET_S:g} s is {verdict}."
    )


if __name__ == "__main__":
    main()
