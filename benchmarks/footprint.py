"""What GOGH itself costs: the agent's memory and CPU, `gogh ls`, and the start of `up`.

    python -m benchmarks.footprint [--seconds N] [--starts N]

It runs `gogh-server up` on 8 simulated GPUs, so the NVIDIA driver's own memory and time are not
in the figures. Each of 8 jobs redraws a progress bar ten times a second. The agent's figures
include its fork server process. Memory is the peak resident size, in which shared pages count for
each process. Exits with 1 if a target is missed.
"""

import argparse
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from contextlib import redirect_stdout
from pathlib import Path
from typing import NamedTuple

from benchmarks.simulations import verdict
from gogh_agent.supervisor.fork_server import FORK_SERVER_NAME, SUPERVISOR_NAME
from gogh_agent.system import processes
from gogh_agent.system.procfs import figures
from scheduler.text_tables import table
from tests.support.stack import EmbeddedStack
from tests.support.waiting import wait_for

GPUS = 8
EMPTY_JOBS = 96
LISTINGS = 21
WARM_UP_S = 20.0

_UP = ("--idle", "--gpus", f"v100={GPUS}")
_TRAINING = r"""
import sys, time
for step in range(1, 100_000):
    time.sleep(0.1)
    clock = f"{step // 600:02}:{step // 10 % 60:02}"
    sys.stderr.write(f"\rtrain: {step // 1000:3}%|    | {step}/100000 [{clock}<2:46:40, 9.98it/s]")
"""


class Figure(NamedTuple):
    name: str
    value: float
    most: float | None = None

    @property
    def is_met(self) -> bool:
        return self.most is None or self.value <= self.most

    def row(self) -> list[str]:
        target = ["", ""] if self.most is None else [f"{self.most:g}", verdict(self.is_met)]
        return [self.name, f"{self.value:.3g}", *target]


def _cpu_s(pids: Iterable[int], with_ended_children: bool = False) -> float:
    stats = (Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split() for pid in pids)
    ticks = sum(sum(map(int, stat[11 : 15 if with_ended_children else 13])) for stat in stats)
    return ticks / os.sysconf("SC_CLK_TCK")


def _peak_mb(pid: int) -> float:
    return figures(f"/proc/{pid}/status")["VmHWM"] * 1024 / 10**6


def _named(stack: EmbeddedStack, name: str) -> list[int]:
    statuses = filter(None, map(processes.status, stack.descendants()))
    return [status.process.pid for status in statuses if status.name == name]


def _agent_pids(stack: EmbeddedStack) -> list[int]:
    (fork_server,) = wait_for(lambda: _named(stack, FORK_SERVER_NAME), "the agent's fork server")
    return [link.process.pid for link in processes.lineage(fork_server)][:2]


def _time_s(action: Callable[[], object]) -> float:
    began_s = time.monotonic()
    action()
    return time.monotonic() - began_s


def measure_starts(repeats: int) -> list[Figure]:
    """One start that is not counted first compiles the code, as installing it does."""
    firsts_s, restarts_s = [], []
    for _ in range(1 + repeats):
        with tempfile.TemporaryDirectory() as home:
            stack = EmbeddedStack(home, *_UP)
            try:
                firsts_s.append(_time_s(stack.start))
                stack.stop("up")
                restarts_s.append(_time_s(stack.start))
            finally:
                stack.stop("up")
    return [
        Figure("`up` on an empty home until it serves, s", statistics.median(firsts_s[1:]), 10),
        Figure("`up` again, s", statistics.median(restarts_s[1:]), 10),
    ]


def measure_training(stack: EmbeddedStack, duration_s: float) -> list[Figure]:
    jobs = [stack.submit([sys.executable, "-S", "-c", _TRAINING]) for _ in range(GPUS)]
    for job in jobs:
        stack.wait_for_state(job, "running")
    time.sleep(WARM_UP_S)
    agent, supervisors = _agent_pids(stack), _named(stack, SUPERVISOR_NAME)
    agent_s, supervisors_s = _cpu_s(agent), _cpu_s(supervisors)
    time.sleep(duration_s)
    agent_s, supervisors_s = _cpu_s(agent) - agent_s, _cpu_s(supervisors) - supervisors_s
    speeds = [stack.get(f"jobs/{job}/")["measured_throughput"] for job in jobs]
    if len(supervisors) != GPUS or not all(speeds):
        sys.exit(f"{len(supervisors)} supervisors ran, and the jobs' speeds were read as {speeds}")
    found = [
        Figure(f"Agent with {GPUS} jobs, MB", sum(map(_peak_mb, agent)), 50),
        Figure(f"Agent with {GPUS} jobs, % of a core", 100 * agent_s / duration_s, 1),
        Figure("Largest supervisor, MB", max(map(_peak_mb, supervisors)), 15),
        Figure("Mean supervisor, % of a core", 100 * supervisors_s / duration_s / GPUS),
    ]
    for job in jobs:
        stack.cancel(job)
    return found


def measure_empty_jobs(stack: EmbeddedStack) -> list[Figure]:
    agent = _agent_pids(stack)
    before_s = _cpu_s(agent, with_ended_children=True)
    for job in [stack.submit(["true"]) for _ in range(EMPTY_JOBS)]:
        stack.wait_for_state(job)
    used_s = _cpu_s(agent, with_ended_children=True) - before_s
    return [Figure("Agent and supervisor per empty job, CPU ms", 1000 * used_s / EMPTY_JOBS)]


def measure_listing(stack: EmbeddedStack) -> list[Figure]:
    times_s = [_time_s(lambda: stack.gogh("ls")) for _ in range(LISTINGS)]
    return [Figure("`gogh ls` of 50 jobs, median ms", 1000 * statistics.median(times_s), 200)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=60, help="how long to watch the agent")
    parser.add_argument("--starts", type=int, default=3, help="how often to start `up`; 0 skips it")
    options = parser.parse_args()
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    found = measure_starts(options.starts) if options.starts else []
    with (
        tempfile.TemporaryDirectory() as home,
        redirect_stdout(sys.stderr),
        EmbeddedStack(home, *_UP) as stack,
    ):
        found += measure_training(stack, options.seconds)
        found += measure_empty_jobs(stack)
        found += measure_listing(stack)
    print(table(["", "Measured", "At most", ""], [figure.row() for figure in found], 1))
    sys.exit(not all(figure.is_met for figure in found))


if __name__ == "__main__":
    main()
