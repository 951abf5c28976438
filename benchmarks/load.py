"""A large, busy site on this machine: the cluster form's processes, against pretended nodes.

    GOGH_TEST_POSTGRES_URL=... GOGH_TEST_REDIS_URL=... python -m benchmarks.load [--nodes N]

The nodes join, the queue is filled, and after a warm-up users call the API at a steady rate while
jobs end and new ones keep the queue full. Exits with 1 if a target is missed.
"""

import argparse
import asyncio
import json
import os
import random
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import redirect_stdout, suppress
from itertools import cycle
from pathlib import Path

import django

from benchmarks.load_nodes import GPUS_PER_NODE, Json, PretendNode, Traffic, call
from benchmarks.simulations import percentile, verdict
from scheduler.text_tables import table
from tests.support.doubled_stack import DoubledStack
from tests.support.stack import ClusterStack

LONGEST_API_S = 0.2
MOST_MEMORY_GROWTH = 0.1
USUAL_NODES, MOST_WEB_CORES = 256, 0.2
USERS, PROJECTS = 20, 5
API_CALLS_PER_S = 4
_MODELS = ("resnet", "bert", "lstm", "unet", "vit")
_BATCH_SIZES = (16, 32, 64, 128)
_GPU_COUNTS = (1,) * 16 + (2, 2, 4, 8)
_ARRAY_TASKS = 50
_SAMPLE_S = 5.0


def enrol(nodes: int) -> tuple[list[str], list[str]]:
    """The tokens of new nodes, and of new users."""
    from gogh_web.accounts.enrolment import add_user
    from gogh_web.accounts.models import ApiToken
    from gogh_web.cluster.models import Node

    rows = [Node.objects.create(name=f"node{n}", allows_everyone=True) for n in range(nodes)]
    users = [add_user(f"user{n}", projects=[f"project{n % PROJECTS}"]) for n in range(USERS)]
    return [row.issue_token() for row in rows], [ApiToken.issue(user, "load")[1] for user in users]


def job_counts() -> dict[str, int]:
    from gogh_web.accounts.audit.models import AuditEntry
    from gogh_web.jobs.models import Job

    counts = {state: Job.objects.filter(state=state).count() for state in ("queued", "running")}
    return counts | {"lost": AuditEntry.objects.filter(action="node.lost").count()}


def round_totals() -> tuple[int, float]:
    from gogh_web.tasks.models import TaskState

    return TaskState.objects.values_list("runs", "total_s").get(name="allocate")


class Users:
    """They call at random moments, whether or not earlier calls were answered."""

    def __init__(self, addresses: list[str], tokens: list[str]) -> None:
        self.times_s: dict[str, list[float]] = defaultdict(list)
        self.failures = 0
        self._addresses, self._tokens = cycle(addresses), tokens
        self._chance = random.Random(0)
        self._jobs: list[tuple[str, int]] = []

    async def submit(self, tasks: int = 1) -> None:
        choose = self._chance.choice
        token = choose(self._tokens)
        body: Json = {
            "command": ["python", f"{choose(_MODELS)}.py", f"--batch-size={choose(_BATCH_SIZES)}"],
            "gpus": choose(_GPU_COUNTS),
            "checkpointable": choose([True, False]),
            "may_share": False,
            "directory": "/work",
        }
        if tasks > 1:
            body["array"] = f"1-{tasks}"
        if reply := await self._call("submit a job", token, "jobs/", body):
            self._jobs.append((token, json.loads(reply)["id"]))

    async def keep_calling(self) -> None:
        async with asyncio.TaskGroup() as calls:
            while True:
                await asyncio.sleep(self._chance.expovariate(API_CALLS_PER_S))
                token, job_id = self._chance.choice(self._jobs)
                paths = {
                    "list 50 jobs": "jobs/",
                    "list 50 running jobs": "jobs/?state=running",
                    "show a job": f"jobs/{job_id}/",
                    "read a log": f"jobs/{job_id}/log/",
                    "list 50 nodes": "nodes/",
                }
                name = self._chance.choice(list(paths))
                calls.create_task(self._call(name, token, paths[name]))

    async def _call(self, name: str, token: str, path: str, body: Json | None = None) -> bytes:
        began_s = time.monotonic()
        address = next(self._addresses)
        status, reply = await call(address, token, f"/api/v1/{path}", body, timeout_s=60)
        self.times_s[name].append(time.monotonic() - began_s)
        self.failures += status not in (200, 201)
        return reply if status in (200, 201) else b""


def _status(pid: int, name: str) -> int:
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next((int(line.split()[1]) for line in lines if line.startswith(f"{name}:")), 0)


def usage(root_pid: int) -> tuple[float, float]:
    """The resident MB and the CPU seconds of a process and its children."""
    children = Path(f"/proc/{root_pid}/task/{root_pid}/children").read_text().split()
    memory_mb = cpu_s = 0.0
    for pid in (root_pid, *map(int, children)):
        with suppress(OSError):
            fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
            cpu_s += (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")
            memory_mb += _status(pid, "VmRSS") / 1024
    return memory_mb, cpu_s


class Trial:
    def __init__(self, stack: ClusterStack, options: argparse.Namespace) -> None:
        self._stack, self._options = stack, options
        self._node_tokens, user_tokens = enrol(options.nodes)
        self._addresses = stack.addresses if options.doubled else [stack.address]
        self.users, self.traffic = Users(self._addresses, user_tokens), Traffic()
        self.usage: dict[str, list[tuple[float, float]]] = defaultdict(list)
        self.counts: list[dict[str, int]] = []
        self.rounds: list[tuple[int, float]] = []

    async def run(self) -> None:
        options, tokens = self._options, self._node_tokens
        nodes = [
            PretendNode(number, address, token, self.traffic)
            for (number, token), address in zip(enumerate(tokens), cycle(self._addresses))
        ]
        tasks = [asyncio.create_task(node.run(5 * n / len(nodes))) for n, node in enumerate(nodes)]
        await asyncio.sleep(5)
        for _ in range((options.queued + len(nodes) * GPUS_PER_NODE) // _ARRAY_TASKS):
            await self.users.submit(_ARRAY_TASKS)
        tasks.append(asyncio.create_task(self.users.keep_calling()))
        await self._keep_queue_full(options.warm_up_s)
        traffic = self.traffic
        for record in (self.users.times_s, traffic.report_s, traffic.heartbeat_s, self.usage):
            record.clear()
        self.counts, self.rounds, self.traffic.ended = [], [], 0
        await self._keep_queue_full(60 * options.minutes)
        for task in tasks:
            if task.done():
                task.result()
            task.cancel()

    async def _keep_queue_full(self, duration_s: float) -> None:
        """New jobs come about as fast as old ones end, and faster if the queue is short."""
        until_s = time.monotonic() + duration_s
        async with asyncio.TaskGroup() as calls:
            while time.monotonic() < until_s:
                ended = self.traffic.ended
                self.counts.append(await asyncio.to_thread(job_counts))
                self.rounds.append(await asyncio.to_thread(round_totals))
                for name, process in self._stack.processes.items():
                    self.usage[name].append(usage(process.pid))
                print(self.counts[-1], self.rounds[-1], file=sys.stderr)
                missing = self._options.queued - self.counts[-1]["queued"]
                for _ in range(10):
                    await asyncio.sleep(_SAMPLE_S / 10)
                    if self.traffic.ended > ended or missing > 0:
                        calls.create_task(self.users.submit())
                        ended, missing = ended + 1, missing - 1


def _latency_row(name: str, times_s: list[float]) -> list[str]:
    figures = statistics.median(times_s), percentile(times_s, 0.95), max(times_s)
    return [name, str(len(times_s)), *(f"{1000 * figure:.0f}" for figure in figures)]


def _peaks_by_third(samples: list[tuple[float, float]]) -> list[float]:
    third = len(samples) // 3
    return [max(mb for mb, _ in samples[n * third : (n + 1) * third]) for n in range(3)]


def present(trial: Trial, nodes: int, duration_s: float) -> bool:
    from gogh_web.cluster.models import silent_after

    users, traffic = trial.users, trial.traffic
    every_s = [time_s for times_s in users.times_s.values() for time_s in times_s]
    latencies = [*sorted(users.times_s.items()), ("all API calls", every_s)]
    latencies += [("nodes' reports", traffic.report_s), ("heartbeats", traffic.heartbeat_s)]
    rows = [_latency_row(name, times_s) for name, times_s in latencies if times_s]
    print(table(["Request", "Count", "Median ms", "p95 ms", "Longest ms"], rows, 1), end="\n\n")
    peaks = {name: _peaks_by_third(samples) for name, samples in trial.usage.items()}
    cores = {name: (seen[-1][1] - seen[0][1]) / duration_s for name, seen in trial.usage.items()}
    rows = [[name, f"{cores[name]:.2f}", *(f"{mb:.0f}" for mb in peaks[name])] for name in peaks]
    print(
        table(["Service", "Cores", "Peak MB, first third", "second", "last"], rows, 1), end="\n\n"
    )
    rounds, rounds_s = (b - a for a, b in zip(trial.rounds[0], trial.rounds[-1], strict=True))
    print(
        f"At least {min(each['queued'] for each in trial.counts)} jobs were queued and "
        f"{min(each['running'] for each in trial.counts)} ran; {traffic.ended} ended. "
        f"There were {rounds} rounds."
    )
    round_s, longest_round_s = rounds_s / max(1, rounds), 0.5 if nodes <= USUAL_NODES else 3.0
    lost, silence_s = trial.counts[-1]["lost"], traffic.longest_silence_s
    api_s = percentile(every_s, 0.95)
    growth = sum(each[-1] for each in peaks.values()) / sum(each[0] for each in peaks.values()) - 1
    targets = {
        f"No node lost: {lost} attempts given up, longest silence {silence_s:.1f} s, failed "
        f"requests {dict(traffic.failures)}": (
            not lost and not traffic.failures and silence_s < silent_after().seconds
        ),
        f"API p95 {1000 * api_s:.0f} ms (target {1000 * LONGEST_API_S:.0f}), {users.failures} "
        "failed": api_s <= LONGEST_API_S and not users.failures,
        f"A round took {round_s:.2f} s (target {longest_round_s:g})": round_s <= longest_round_s,
        f"Memory grew by {growth:.1%} (flat is under {MOST_MEMORY_GROWTH:.0%})": (
            growth < MOST_MEMORY_GROWTH
        ),
    }
    if nodes <= USUAL_NODES and "web-2" not in cores:
        line = f"The web server used {cores['web']:.2f} of a core (target {MOST_WEB_CORES})"
        targets[line] = cores["web"] <= MOST_WEB_CORES
    for line, is_met in targets.items():
        print(f"{line}: {verdict(is_met)}")
    return all(targets.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=USUAL_NODES)
    parser.add_argument("--queued", type=int, default=10_000)
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--warm-up-s", type=float, default=90)
    parser.add_argument("--doubled", action="store_true", help="run two of each process")
    options = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as home,
        redirect_stdout(sys.stderr),
        (DoubledStack if options.doubled else ClusterStack)(home) as stack,
    ):
        stack.token = None  # these jobs have no processes, so leaving need not cancel them
        os.environ.update(stack.environment, DJANGO_SETTINGS_MODULE="gogh_web.settings")
        django.setup()
        trial = Trial(stack, options)
        asyncio.run(trial.run())
    sys.exit(not present(trial, options.nodes, 60 * options.minutes))


if __name__ == "__main__":
    main()
