"""Fills a database with a made-up site: nodes, people, and 90 days of jobs."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

from django.db import models
from django.utils import timezone

from gogh_web.accounts.audit.models import AuditEntry
from gogh_web.accounts.models import ApiToken, Project, User
from gogh_web.allocation.models import Round
from gogh_web.catalog.models import CatalogEntry, Forecast, ModelVersion
from gogh_web.cluster.models import Gpu, Node, Site
from gogh_web.fairness.models import Account
from gogh_web.jobs import totals
from gogh_web.jobs.models import Attempt, GpuClaim, Job, JobEvent, LogChunk, Part, Workload
from scheduler.hardware import find_spec

HISTORY = timedelta(days=90)
GPU_TYPES = ("a100-sxm4-80gb", "v100", "a40", "p100")
_GPUS_PER_NODE = 8
_BUSY_SHARE = 0.85
_BATCH = 2000
_ENDINGS = {("succeeded", "completed", 0): 85, ("failed", "exit_code", 1): 15}
_LOG = b"".join(b"\r%3d%%| %d/100 [00:10<00:10,  9.8it/s]" % (step, step) for step in range(1, 101))


@dataclass(frozen=True)
class Size:
    """`jobs` have run or are running, and `waiting` more are queued."""

    nodes: int = 256
    jobs: int = 100_000
    waiting: int = 2000
    users: int = 200
    projects: int = 25
    workloads: int = 3000


class _Run(NamedTuple):
    started_at: datetime
    ended_at: datetime | None
    gpus: Sequence[Gpu]


def fill(size: Size, prefix: str = "") -> None:
    """The first user has the most jobs. Another `prefix` adds a second lot to the same site."""
    _Builder(size, prefix).build()


def _store(rows: Sequence[Any]) -> list[Any]:
    model: type[models.Model] = type(rows[0]) if rows else Job
    return model._default_manager.bulk_create(rows, _BATCH)


class _Builder:
    def __init__(self, size: Size, prefix: str) -> None:
        self._size = size
        self._prefix = prefix
        self._chance = random.Random(0)
        self._now = timezone.now()
        self._activity = list(accumulate(1 / (rank + 3) for rank in range(size.users)))

    def build(self) -> None:
        Site.admits(simulated=False)
        self._people()
        runs = sorted(self._runs(self._gpus()), key=lambda run: run.started_at)
        for first in range(0, len(runs), _BATCH):
            self._jobs_that_ran(runs[first : first + _BATCH])
        while totals.settle_batch():
            pass
        self._queue()
        self._records()

    def _people(self) -> None:
        size, prefix = self._size, self._prefix
        projects = _store([Project(name=f"{prefix}project{n}") for n in range(size.projects)])
        self._users = _store(
            [
                User(username=f"{prefix}user{n}", default_project=projects[n % size.projects])
                for n in range(size.users)
            ]
        )
        members = User.projects.through
        _store([members(user=user, project=user.default_project) for user in self._users])
        _store([Account(user=user, used_gpu_s=1e6) for user in self._users])
        _store([Account(project=project, used_gpu_s=1e7) for project in projects])
        for user in self._users:
            ApiToken.issue(user, "laptop")
        workloads = _store(
            [
                Workload(
                    project=projects[n % size.projects], model=f"net{n // 4}", batch_size=16 + n
                )
                for n in range(size.workloads)
            ]
        )
        self._workloads = {each: workloads[n :: size.projects] for n, each in enumerate(projects)}

    def _gpus(self) -> list[Gpu]:
        nodes = _store(
            [
                Node(
                    name=f"{self._prefix}node{number:03}",
                    token_digest=f"{self._prefix}{number}",
                    cpus=64,
                    memory_gb=512,
                    agent_account="gogh",
                    allows_everyone=True,
                    last_seen_at=self._now,
                )
                for number in range(self._size.nodes)
            ]
        )
        return _store(
            [
                self._gpu(node, index, GPU_TYPES[number % len(GPU_TYPES)])
                for number, node in enumerate(nodes)
                for index in range(_GPUS_PER_NODE)
            ]
        )

    def _gpu(self, node: Node, index: int, gpu_type: str) -> Gpu:
        spec, load = find_spec(gpu_type), self._chance.uniform(0.2, 0.9)
        assert spec
        return Gpu(
            node=node,
            uuid=f"GPU-{node.name}-{index}",
            index=index,
            name=gpu_type,
            gpu_type=gpu_type,
            memory_total_gb=spec.memory_gb,
            memory_used_gb=load * spec.memory_gb,
            utilization_percent=100 * load,
            power_w=load * spec.tdp_w,
            power_limit_w=spec.tdp_w,
            default_power_limit_w=spec.tdp_w,
            min_power_limit_w=100,
            energy_method="counter",
            booked_at=self._now,
        )

    def _runs(self, gpus: list[Gpu]) -> Iterator[_Run]:
        """One after another on each GPU, or on each half of every fifth node."""
        lanes: list[list[Gpu]] = []
        for number, first in enumerate(range(0, len(gpus), _GPUS_PER_NODE)):
            width = 4 if number % 5 == 4 else 1
            lanes += [gpus[at : at + width] for at in range(first, first + _GPUS_PER_NODE, width)]
        for number, lane in enumerate(lanes):
            count = len(range(number, self._size.jobs, len(lanes)))
            marks = [0.0, *sorted(self._chance.random() for _ in range(count - 1)), 1.0]
            for begin, end in pairwise(marks) if count else ():
                started_at = self._now - HISTORY * (1 - begin)
                ended_at = started_at + HISTORY * (end - begin) * _BUSY_SHARE
                is_running = end == 1.0 and number % 7 != 6
                yield _Run(started_at, None if is_running else ended_at, lane)

    def _job(self, submitted_at: datetime, gpus: int, **fields: Any) -> Job:
        (user,) = self._chance.choices(self._users, cum_weights=self._activity)
        workload = self._chance.choice(self._workloads[user.default_project])
        return Job(
            user=user,
            project=user.default_project,
            name=f"{workload.model}-run{self._chance.randrange(1000)}",
            command=["python", "train.py", "--batch-size", str(workload.batch_size)],
            command_digest=str(workload.pk),
            workload=workload,
            gpus=gpus,
            submitted_at=submitted_at,
            **fields,
        )

    def _jobs_that_ran(self, runs: Sequence[_Run]) -> None:
        jobs = []
        for run in runs:
            ((state, reason, code),) = self._chance.choices(list(_ENDINGS), [*_ENDINGS.values()])
            ending = {"state": state, "end_reason": reason, "exit_code": code}
            times = {"started_at": run.started_at, "ended_at": run.ended_at}
            submitted_at = run.started_at - timedelta(minutes=5)
            fields = times | (ending if run.ended_at else {"state": "running"})
            jobs.append(self._job(submitted_at, len(run.gpus), **fields))
        attempts = _store([self._attempt(*each) for each in zip(_store(jobs), runs, strict=True)])
        parts = _store(
            [
                Part(
                    attempt=attempt,
                    node=run.gpus[0].node,
                    cpus=8 * len(run.gpus),
                    memory_gb=64 * len(run.gpus),
                    accepted=True,
                    ended_at=run.ended_at,
                    log_size=len(_LOG),
                    log_end=len(_LOG),
                )
                for attempt, run in zip(attempts, runs, strict=True)
            ]
        )
        _store([LogChunk(part=part, start=0, end=len(_LOG), data=_LOG) for part in parts])
        _store(
            [
                GpuClaim(
                    part=part,
                    gpu=gpu,
                    first_seat=not run.ended_at,
                    second_seat=not run.ended_at,
                    energy_mj=int(1000 * (gpu.power_w or 0) * part.attempt.measured_s),
                )
                for part, run in zip(parts, runs, strict=True)
                for gpu in run.gpus
            ]
        )
        _store([event for job in jobs for event in _story(job)])
        _store(list(map(self._forecast, attempts)))
        _store(list(map(self._entry, attempts)))

    def _attempt(self, job: Job, run: _Run) -> Attempt:
        speed = self._chance.uniform(5, 15)
        ran_s = ((run.ended_at or self._now) - run.started_at).total_seconds()
        return Attempt(
            job=job,
            number=1,
            gpu_type=run.gpus[0].gpu_type,
            placement_reason="It costs least here in energy and time.",
            end_reason=job.end_reason,
            exit_code=job.exit_code,
            placed_at=run.started_at,
            started_at=run.started_at,
            ended_at=run.ended_at,
            work_done=speed * ran_s,
            work_total=speed * ran_s * (1 if run.ended_at else 1.5),
            current_throughput=speed,
            measured_throughput=speed,
            measured_s=ran_s,
            default_low_factor=0.8,
            default_energy_factor=self._chance.uniform(0.9, 1.8),
            default_high_factor=2.0,
        )

    def _forecast(self, attempt: Attempt) -> Forecast:
        speed = attempt.measured_throughput or 0.0
        expected = speed * self._chance.lognormvariate(0, 0.1)
        return Forecast(
            attempt=attempt,
            job=attempt.job,
            workload=attempt.job.workload,
            gpu_type=attempt.gpu_type,
            created_at=attempt.placed_at,
            source=self._chance.choice(("p1", "p2", "p2", "measured")),
            unit=attempt.unit,
            initial_throughput=speed * self._chance.lognormvariate(0, 0.3),
            throughput=expected,
            low=0.88 * expected,
            high=1.14 * expected,
            power_w=190,
            measured_at=attempt.ended_at or self._now,
            measured_s=attempt.measured_s,
            measured_throughput=speed,
            measured_power_w=200,
        )

    def _entry(self, attempt: Attempt) -> CatalogEntry:
        job = attempt.job
        is_shared = job.gpus == 1 and self._chance.random() < 0.2
        return CatalogEntry(
            workload=job.workload,
            gpu_type=attempt.gpu_type,
            gpus=job.gpus,
            partner=self._chance.choice(self._workloads[job.project]) if is_shared else None,
            throughput=attempt.measured_throughput or 0.0,
            power_w=200,
            source="measured",
            attempt=attempt,
            created_at=attempt.placed_at,
        )

    def _queue(self) -> None:
        count = self._size.waiting
        waits = (timedelta(seconds=10 * (count - number)) for number in range(count))
        reason = "It waits for a free GPU."
        jobs = _store([self._job(self._now - wait, 1, reason=reason) for wait in waits])
        _store([event for job in jobs for event in _story(job)])

    def _records(self) -> None:
        count = min(1000, self._size.jobs // 4)
        times = [self._now - timedelta(seconds=5 * (count - number)) for number in range(count)]
        _store(
            [
                Round(at=at, duration_s=0.4, solver_status="optimal", started=1, waiting=2000)
                for at in times
            ]
        )
        _store([AuditEntry(at=at, actor="admin", action="node.drain", subject="-") for at in times])
        _store(
            [
                ModelVersion(
                    created_at=self._now - timedelta(days=age),
                    description="made up",
                    catalog_rows=self._size.jobs,
                    last_entry_id=0,
                    held_out_rows=100,
                    error=0.1,
                    serving_error=0.09,
                    training_s=20,
                    promoted=False,
                )
                for age in range(min(count, HISTORY.days), 0, -1)
            ]
        )


def _story(job: Job) -> Iterator[JobEvent]:
    steps = (("queued", job.submitted_at), ("running", job.started_at), (job.state, job.ended_at))
    for state, at in steps:
        if at:
            yield JobEvent(job=job, at=at, state=state, message=f"It is {state}.")
