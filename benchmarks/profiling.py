"""Profiles live jobs in place, and checks each profile against a full sweep.

    python -m benchmarks.profiling [--cores 2] [--sweep-s 12] [--repeats 1]

All are examples/train_with_loader.py: with its CPU-bound DataLoader, with prepared images, and with
a loader that takes a fixed CPU time, which a machine's own changes of speed do not touch. A real
agent with two simulated GPUs runs each on half of the cores. The sweep uses no GOGH code: it starts
the job anew, pinned to each core count, and times its steps. Run it on an idle machine. Every run
is held to the target, and it exits with 1 if one misses.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np

from gogh_common import wire
from gogh_common.protocol import Assignment, DesiredState, Report, SpeedSample
from scheduler.catalog import Observation, Setting, Workload
from scheduler.hosts.profiles import Profiles
from scheduler.hosts.shares import Share
from scheduler.text_tables import table

MOST_ERROR = 0.1
EXAMPLE = Path(__file__).resolve().parent.parent / "examples" / "train_with_loader.py"
# Each job's arguments, and whether it should be found sensitive.
JOBS = {
    "DataLoader": ([], True),
    "prepared": (["--prepared"], False),
    "fixed-cpu-time": (["--busy-ms", "3"], True),
}
_CARD = {"gpu_type": "v100", "memory_gb": 16, "idle_power_w": 30, "max_power_w": 250}
_WARM_UP_S = 3.0
_LONGEST_WAIT_S = 1000.0


class Speeds(NamedTuple):
    cores: int
    profiled: float
    swept: float


class Server(ThreadingHTTPServer):
    """As much of a server as one agent needs."""

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.report: Report | None = None
        self.assignments: list[Assignment] = []

    def wait_for(self, condition: Callable[[Report], object]) -> Report:
        deadline_s = time.monotonic() + _LONGEST_WAIT_S
        while not ((report := self.report) and condition(report)):
            if time.monotonic() > deadline_s:
                sys.exit("The agent did not get there in time.")
            time.sleep(0.1)
        return report


class _Handler(BaseHTTPRequestHandler):
    server: Server

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.report = wire.decode(Report, body)
        answer = wire.encode(DesiredState(0, self.server.assignments, [], report_interval_s=1.0))
        self.send_response(200)
        self.send_header("Content-Length", str(len(answer)))
        self.end_headers()
        self.wfile.write(answer)

    def log_message(self, *arguments: object) -> None:
        pass


@contextmanager
def running_agent(cores: list[int]) -> Iterator[Server]:
    with tempfile.TemporaryDirectory() as name, Server() as server:
        folder = Path(name)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        (folder / "token").write_text("benchmark")
        (folder / "gpus").write_text(json.dumps({"format": 1, "gpus": [_CARD] * 2, "truth": []}))
        command = [sys.executable, "-m", "gogh_agent", "--quiet", "--state-dir", f"{name}/state"]
        command += ["--server", f"http://127.0.0.1:{server.server_port}"]
        command += ["--token-file", f"{name}/token", "--simulate", f"{name}/gpus"]
        command += ["--trust-first-admin"]  # or under root it would run nothing
        agent = subprocess.Popen(command, preexec_fn=partial(os.sched_setaffinity, 0, cores))
        try:
            yield server
        finally:
            server.assignments = []
            server.wait_for(lambda report: all(one.ending for one in report.attempts))
            agent.terminate()
            agent.wait()
            server.shutdown()


def profile_in_place(command: list[str], cores: list[int]) -> tuple[list[SpeedSample], float]:
    """Its speed samples, and the seconds from its start to the end of the search."""
    with running_agent(cores) as server:
        gpu = server.wait_for(lambda report: True).gpus[0].uuid
        job = Assignment("job", 1, command, [gpu], len(cores) // 2, profile=True, as_agent=True)
        server.assignments = [job]
        report = server.wait_for(
            lambda report: report.attempts and not report.attempts[0].profiling
        )
        if ending := report.attempts[0].ending:
            sys.exit(f"The job ended before it was profiled: {ending}")
        return report.attempts[0].speed_samples, report.attempts[0].started_ago_s or 0.0


def pinned_speed(command: list[str], cores: list[int], workers: int, duration_s: float) -> float:
    job = subprocess.Popen(
        command,
        env={**os.environ, "GOGH_MAX_CPUS": str(workers), "OMP_NUM_THREADS": str(len(cores))},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        preexec_fn=partial(os.sched_setaffinity, 0, cores),
    )
    assert job.stderr is not None
    seen: list[tuple[float, int]] = []
    while not seen or seen[-1][0] < seen[0][0] + _WARM_UP_S + duration_s:
        output = os.read(job.stderr.fileno(), 65536)
        if not output:
            sys.exit(f"{command} ended before it was timed.")
        if counts := re.findall(rb" ([1-9]\d*)/\d+ \[", output):
            seen.append((time.monotonic(), int(counts[-1])))
    job.terminate()
    job.communicate()
    times_s, steps = zip(*(one for one in seen if one[0] >= seen[0][0] + _WARM_UP_S), strict=True)
    return float(np.polyfit(np.array(times_s) - times_s[0], steps, 1)[0])


def check(name: str, cores: list[int], sweep_s: float, speeds: list[Speeds]) -> bool:
    """Adds what it measures to `speeds`."""
    arguments, should_be_sensitive = JOBS[name]
    command = [sys.executable, str(EXAMPLE), "--steps", "100000", *arguments]
    speed_samples, profiling_s = profile_in_place(command, cores)
    workload = Workload(name)
    rows = [
        Observation(Setting(workload, "v100", cpus=one.cpus), one.throughput, one.unit)
        for one in speed_samples
    ]
    windows = [f"{one.cpus}: {one.throughput:.1f}" for one in speed_samples if one.probe]
    print(f"\n{name}: profiled in {profiling_s:.0f} s. Windows (cores: steps/s): {windows}")
    profile = Profiles(rows).of(workload)
    if profile is None or not profile.by_cores:
        print("MISSED: no windows were comparable. Is the machine idle?")
        return False
    began_s, lines, errors = time.monotonic(), [], []
    for count in range(1, len(cores) + 1):
        swept = pinned_speed(command, cores[:count], len(cores), sweep_s)
        profiled = min(profile.best_seen, profile.input_rate(Share(count, np.inf, 0.0)))
        speeds.append(Speeds(count, profiled, swept))
        errors.append(abs(profiled / swept - 1))
        lines.append([str(count), f"{profiled:.1f}", f"{swept:.1f}", f"{errors[-1]:.1%}"])
    print(table(["cores", "profile, steps/s", "sweep, steps/s", "error"], lines, 0))
    is_met = profile.is_sensitive == should_be_sensitive and max(errors) <= MOST_ERROR
    print(
        f"The sweep took {time.monotonic() - began_s:.0f} s. Sensitive: {profile.is_sensitive}. "
        f"Largest error: {max(errors):.1%}. {'Met' if is_met else 'MISSED'}."
    )
    return is_met


def summarise(name: str, speeds: list[Speeds]) -> None:
    lines = []
    for count in sorted({each.cores for each in speeds}):
        _, profiled, swept = zip(*(each for each in speeds if each.cores == count), strict=True)
        figures = [
            f"{median(own):.1f} ({min(own):.1f} to {max(own):.1f})" for own in (profiled, swept)
        ]
        lines.append([str(count), *figures, f"{abs(median(profiled) / median(swept) - 1):.1%}"])
    print(f"\n{name}, the median of the runs (and their range)")
    print(table(["cores", "profile, steps/s", "sweep, steps/s", "error"], lines, 0))


def main() -> int:
    allowed = sorted(os.sched_getaffinity(0))
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--cores", type=int, default=min(len(allowed), 8))
    parser.add_argument("--sweep-s", type=float, default=12.0, help="timed, at each core count")
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--repeats", type=int, default=1)
    options = parser.parse_args()
    if not 2 <= options.cores <= len(allowed) or options.sweep_s < 1:
        parser.error(f"it needs 2 to {len(allowed)} cores, and a sweep of a second or more")
    results = []
    for name in options.jobs:
        speeds: list[Speeds] = []
        for _ in range(max(1, options.repeats)):
            results.append(check(name, allowed[: options.cores], options.sweep_s, speeds))
        if options.repeats > 1:
            summarise(name, speeds)
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
