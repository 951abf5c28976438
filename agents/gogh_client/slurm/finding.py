"""Fetches the jobs that a command names or filters for, and acts on them."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from datetime import datetime, timezone
from typing import NamedTuple

from gogh_client.api.errors import RefusedError
from gogh_client.api.jobs import outlive_own_job
from gogh_client.cli.errors import UsageError
from gogh_client.cli.server import Server
from gogh_client.slurm.command_line import CommandLine
from gogh_client.slurm.jobs import Job

# The web server takes addresses of up to 4,094 bytes.
_IDS_PER_REQUEST = 200
_IDS_PER_ACTION = 10_000
_MOST_REFUSALS = 20

_RANGE = r"([0-9]{1,9})(?:-([0-9]{1,9})(?::([1-9][0-9]{0,8}))?)?"
_ID = re.compile(
    rf"(?P<id>[0-9]{{1,18}})(?:_\*|_(?P<task>[0-9]{{1,9}})"
    rf"|_\[(?P<tasks>{_RANGE}(?:,{_RANGE})*)(?:%[0-9]+)?\])?(?:\.(?P<step>\w+))?"
)


class JobId(NamedTuple):
    """As in `12`, `12_3`, `12_[1-5,8]` or `12.batch`. An array's id stands for all its tasks."""

    text: str
    id: int
    tasks: list[range]
    step: str | None

    @classmethod
    def parse(cls, text: str, *, may_name_a_step: bool = False) -> JobId:
        found = _ID.fullmatch(text.strip())
        if not found:
            raise UsageError(f"Invalid job id: {text}")
        if found["step"] and not may_name_a_step:
            raise UsageError(f"{text} is a step, and GOGH acts only on whole jobs.")
        ranges = re.findall(_RANGE, found["task"] or found["tasks"] or "")
        tasks = [range(int(a), int(b or a) + 1, int(step or 1)) for a, b, step in ranges]
        return cls(text, int(found["id"]), tasks, found["step"])

    def covers(self, job: Job) -> bool:
        if not self.tasks:
            return self.id in (job.id, job.array_id)
        return self.id == job.array_id and any(job.array_index in each for each in self.tasks)


def find(server: Server, ids: Sequence[JobId] = (), **query: object) -> list[Job]:
    """Oldest first. With no `ids`, all that match the query of `jobs/summaries/`."""
    if not ids:
        return _pages(server, query)
    by_number: dict[int, list[JobId]] = {}
    for each in ids:
        by_number.setdefault(each.id, []).append(each)
    if len(ids) == 1 and sum(map(len, ids[0].tasks)) == 1:
        query["array_index"] = next(index for each in ids[0].tasks for index in each)
    numbers, found = list(by_number), {}
    for start in range(0, len(numbers), _IDS_PER_REQUEST):
        for job in _pages(server, {**query, "id": numbers[start : start + _IDS_PER_REQUEST]}):
            candidates = (*by_number.get(job.id, ()), *by_number.get(job.array_id, ()))
            if any(each.covers(job) for each in candidates):
                found[job.id] = job
    return [found[job_id] for job_id in sorted(found)]


def unmatched(ids: Iterable[JobId], jobs: Iterable[Job]) -> list[JobId]:
    by_number: dict[int, list[Job]] = {}
    for job in jobs:
        for number in {job.id, job.array_id}:
            by_number.setdefault(number, []).append(job)
    return [each for each in ids if not any(map(each.covers, by_number.get(each.id, ())))]


def act(server: Server, action: str, jobs: Sequence[Job]) -> list[tuple[Job, RefusedError]]:
    """Cancels, holds, releases or requeues them. Returns a refusal for each job or array."""
    outlive_own_job()
    changed = set()
    # A site may keep the bulk route from a job's credential.
    for start in range(0, len(jobs), _IDS_PER_ACTION) if jobs[1:] else ():
        job_ids = [job.id for job in jobs[start : start + _IDS_PER_ACTION]]
        changed.update(server.post(f"jobs/{action}/", {"ids": job_ids})["jobs"])
    # The bulk route passes over what it may not change, and that of one job says why.
    passed_over = {job.array_id or job.id: job for job in jobs if job.id not in changed}
    refusals = []
    for job in list(passed_over.values())[:_MOST_REFUSALS]:
        try:
            server.post(f"jobs/{job.id}/{action}/", {})
        except RefusedError as error:
            refusals.append((job, error))
    return refusals


def placed(jobs: Iterable[Job], line: CommandLine) -> list[Job]:
    """Those that are in the partitions and on the nodes that the command line names."""
    partitions, nodes = set(line.listed("partition")), line.hosts("nodelist")
    return [
        job
        for job in jobs
        if ("partition" not in line or not partitions.isdisjoint(job.partition.split(",")))
        and ("nodelist" not in line or not nodes.isdisjoint(job.nodes))
    ]


def timestamp(time_s: float) -> str:
    return datetime.fromtimestamp(time_s, timezone.utc).isoformat()


def _pages(server: Server, query: dict[str, object]) -> list[Job]:
    jobs, after = [], 0
    while after is not None:
        page = server.get("jobs/summaries/", after=after, **query)
        for summary in page["results"]:
            summary["is_simulated"] = page["simulated"]
            jobs.append(Job(summary, page["now"]))
        after = page["next"]
    return jobs
