"""GOGH beside Debian's Slurm, each with one node of 8 slots, one after the other in one run.

    GOGH_TEST_POSTGRES_URL=... GOGH_TEST_REDIS_URL=... python -m benchmarks.against_slurm

It needs root, and the packages slurmctld, slurmd, slurm-client and iproute2. Each job only appends
the time to a file. Jobs are submitted one after another, each by a command or a request of its own.
`benchmarks.arrays` times an array. Exits with 1 if a target is missed.
"""

import argparse
import os
import random
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path
from typing import NamedTuple

from benchmarks.simulations import in_own_process, verdict
from gogh_client import Client
from scheduler.text_tables import table
from tests.slurm import real_slurm
from tests.support.stack import ClusterStack, EmbeddedStack, Stack
from tests.support.waiting import wait_for

SLOTS = 8
BURST_JOBS = 200
SINGLE_JOBS = 15
# The largest shares of Slurm's times that meet the targets.
START_SHARE = 0.5
BURST_SHARES = {"gogh submit": 0.35, "sbatch": 0.35, "REST": 0.1, "Python client": 0.1}
_LONGEST_WAIT_S = 300
_SBATCH_OPTIONS = ("--output=/dev/null", "--wrap")

Submit = Callable[[str], object]


class Times(NamedTuple):
    start_s: float
    burst_s: float


def _last_start_after_s(submit: Submit, jobs: int) -> float:
    with tempfile.NamedTemporaryFile("r") as stamps:
        path = Path(stamps.name)
        began_s = time.time()
        for _ in range(jobs):
            submit(f"date +%s.%N >>{path}")
        wait_for(lambda: path.read_text().count("\n") == jobs, "the jobs", _LONGEST_WAIT_S, 0.05)
        return max(map(float, path.read_text().split())) - began_s


def measure(submit: Submit) -> Times:
    """The first job warms up. The pauses are random, so as not to fall in step with a timer."""
    pauses, starts_s = random.Random(0), []
    for _ in range(1 + SINGLE_JOBS):
        starts_s.append(_last_start_after_s(submit, 1))
        time.sleep(pauses.uniform(0.5, 1.5))
    return Times(statistics.median(starts_s[1:]), _last_start_after_s(submit, BURST_JOBS))


def measure_slurm() -> Times:
    with real_slurm.running_one_node(SLOTS) as folder:
        return measure(
            lambda line: real_slurm.run("sbatch", *_SBATCH_OPTIONS, line, cwd=folder, check=True)
        )


def _ways_to_submit(stack: Stack) -> dict[str, Submit]:
    sbatch = Path(stack.gogh("slurm-path").stdout.strip(), "sbatch")
    login = {**stack.environment, "GOGH_URL": stack.url, "GOGH_TOKEN": stack.token}
    client = Client(stack.url, stack.token)
    return {
        "gogh submit": lambda line: stack.gogh("submit", "--", "sh", "-c", line),
        "sbatch": lambda line: stack.run(sbatch, *_SBATCH_OPTIONS, line, env=login),
        "REST": lambda line: stack.submit(["sh", "-c", line]),
        "Python client": lambda line: client.submit(["sh", "-c", line]),
    }


def _measure_ways(stack: Stack, ways: list[str]) -> dict[str, Times]:
    return {way: measure(submit) for way, submit in _ways_to_submit(stack).items() if way in ways}


def measure_embedded(home: str, ways: list[str]) -> dict[str, Times]:
    with EmbeddedStack(home, "--idle", "--gpus", f"v100={SLOTS}") as stack:
        return _measure_ways(stack, ways)


def measure_cluster(home: str, ways: list[str]) -> dict[str, Times]:
    with ClusterStack(home) as stack:
        stack.add_simulated_node("node", f"v100={SLOTS}")
        return _measure_ways(stack, ways)


def main() -> None:
    forms = {"embedded": measure_embedded, "cluster": measure_cluster}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--forms", nargs="+", choices=list(forms), default=list(forms))
    parser.add_argument("--ways", nargs="+", choices=list(BURST_SHARES), default=list(BURST_SHARES))
    chosen = parser.parse_args()
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package is compiled
    slurm = in_own_process(measure_slurm)  # it leaves this machine's network for its own
    rows = [["Slurm, sbatch", f"{slurm.start_s:.2f}", "", f"{slurm.burst_s:.1f}", ""]]
    are_met = []

    def judged(share: float, largest: float) -> str:
        are_met.append(share <= largest)
        return f"{share:.0%} (at most {largest:.0%}): {verdict(are_met[-1])}"

    for form in chosen.forms:
        with tempfile.TemporaryDirectory() as home, redirect_stdout(sys.stderr):
            measured = forms[form](home, chosen.ways)
        for way, times in measured.items():
            start = f"{times.start_s:.2f}", judged(times.start_s / slurm.start_s, START_SHARE)
            burst = f"{times.burst_s:.1f}", judged(times.burst_s / slurm.burst_s, BURST_SHARES[way])
            rows.append([f"{form}, {way}", *start, *burst])
    print(table(["", "To start, s", "Of Slurm's", f"{BURST_JOBS} jobs, s", "Of Slurm's"], rows, 1))
    sys.exit(not all(are_met))


if __name__ == "__main__":
    main()
