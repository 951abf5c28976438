"""Finds a project's finished runs of a command, and what they did from start to end."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any

from django.db.models import prefetch_related_objects

from gogh_web.catalog.models import CatalogEntry
from gogh_web.jobs import usage
from gogh_web.jobs.models import Attempt, Job, Workload
from scheduler.identity import lengths
from scheduler.identity.invocations import Invocation, invocation_of
from scheduler.lifecycle import EndReason, JobState

MOST_JOBS = 30
MOST_RUNS = 5
# Runs whose amounts of work are within this factor of the closest are used with it.
_LIKE_AMOUNT = 1.25
_SHORTEST_RUN_S = 0.01


@dataclass(frozen=True)
class EarlierRun:
    """The new job has `scale` times its work, and `is_repeat` if it is the very same command.

    `work` and `throughput` are in `unit`. Watts are one GPU's. `steady_power_w` is None if it had
    a partner, or no speed. `limits_w` are the power limits under which it had a speed.
    """

    job: Job
    scale: float
    is_repeat: bool
    gpu_type: str
    gpus: int
    duration_s: float
    start_s: float
    probe_loss_s: float
    unit: str
    work: float | None
    throughput: float | None
    used_gpu: bool
    idle_power_w: float
    mean_power_w: float | None
    steady_power_w: float | None
    limits_w: frozenset[float | None]


def find(workload: Workload, gpus: int, fields: Mapping[str, Any]) -> list[EarlierRun]:
    """For a checked request: the latest runs that are closest in their work, newest first.

    A workload belongs to one project, so these are runs that its members may see.
    """
    jobs = Job.objects.filter(workload=workload, gpus=gpus, state=JobState.SUCCEEDED, service=False)
    jobs = jobs.defer("environment").select_related("script").order_by("-pk")
    command, directory = fields.get("command", []), fields.get("directory", "")
    # A sweep or an array must not crowd out the very command.
    found = {*jobs[:MOST_JOBS], *jobs.filter(command=command)[:MOST_RUNS]}
    latest = sorted(found, key=lambda job: -job.pk)
    prefetch_related_objects(latest, "attempts__program_runs")
    files = fields.get("config_files", {})
    in_files = lengths.lengths_in_files(command, directory, files) if command else {}
    scales = {}
    for job in filter(_attempts, latest):
        ratio = _work_ratio(command, directory, in_files, job) if command else None
        if scale := _scale(job, fields.get("total_work"), ratio):
            scales[job] = scale, ratio == 1 and job.command == command
    if any(scale == 1 and is_repeat for scale, is_repeat in scales.values()):
        scales = {job: each for job, each in scales.items() if each[1]}
    gaps = {job: abs(math.log(scale)) for job, (scale, _) in scales.items()}
    widest = min(gaps.values(), default=0.0) + math.log(_LIKE_AMOUNT)
    closest = [job for job in scales if gaps[job] <= widest]
    return [_described(job, *scales[job]) for job in closest[:MOST_RUNS]]


def _attempts(job: Job) -> list[Attempt]:
    """Those that did its work. A job that cannot resume did all of it in the last."""
    started = [each for each in job.attempts.all() if each.started_at and each.ended_at]
    if job.checkpointable:
        return started
    return [each for each in started if each.end_reason == EndReason.COMPLETED][-1:]


def _work_ratio(
    command: Sequence[str], directory: str, in_files: Mapping[str, str], job: Job
) -> float | None:
    """Files are not stored, but a node has seen what they said to the job's program."""
    then: dict[str, str] = {}
    for program in _attempts(job)[-1].program_runs.all():
        then |= lengths.lengths_in(program.arguments)
    if job.script:
        script = {job.script_path: job.script.text}
        then |= lengths.lengths_in_files(job.command, job.source_directory, script)

    def read(words: Sequence[str], folder: str, hidden: Mapping[str, str]) -> Invocation:
        stated = invocation_of(words, folder)
        shared = {key: hidden[key] for key in in_files.keys() & then.keys()}
        return replace(stated, arguments={**shared, **stated.arguments})

    old = read(job.command, job.source_directory, then)
    return lengths.work_ratio(read(command, directory, in_files), old)


def _scale(job: Job, total_work: float | None, ratio: float | None) -> float | None:
    """Work that is declared goes before the `ratio` of the commands."""
    last = _attempts(job)[-1]
    if not total_work or (total_work == job.total_work and ratio == 1):
        return ratio
    if done := (last.measured_throughput and last.progress) or job.total_work:
        return total_work / done
    return None if last.measured_throughput and not last.is_counted else ratio


def _described(job: Job, scale: float, is_repeat: bool) -> EarlierRun:
    attempts = _attempts(job)
    last, claims = attempts[-1], attempts[-1].claims
    spans = [
        each.ended_at - each.started_at for each in attempts if each.ended_at and each.started_at
    ]
    duration_s = max(sum(span.total_seconds() for span in spans), _SHORTEST_RUN_S)
    timed = [each for each in attempts if each.unit == last.unit and each.measured_throughput]
    throughput = _mean([(each.measured_throughput, each.measured_s) for each in timed])
    energies_j = [each.energy_j for each in attempts]
    rows = list(CatalogEntry.objects.filter(attempt__in=attempts, throughput__gt=0))
    was_alone = not any(row.partner_id for row in rows)
    is_metered = was_alone and None not in energies_j
    start_s = max(last.set_up_s, _before_speed_s(job, last))
    work = last.work_done or (throughput and throughput * max(0.0, duration_s - start_s))
    return EarlierRun(
        job=job,
        scale=scale,
        is_repeat=is_repeat,
        gpu_type=last.gpu_type,
        gpus=len(claims),
        duration_s=duration_s,
        start_s=start_s,
        probe_loss_s=sum(each.probe_loss_s for each in attempts),
        unit=last.unit,
        work=work,
        throughput=throughput,
        used_gpu=last.used_gpu is not False,
        idle_power_w=fmean(claim.gpu.expected_idle_power_w for claim in claims),
        mean_power_w=sum(filter(None, energies_j)) / len(claims) / duration_s
        if is_metered
        else None,
        steady_power_w=_mean([(row.power_w, row.duration_s) for row in rows])
        if was_alone
        else None,
        limits_w=frozenset(row.power_limit_w for row in rows),
    )


def _before_speed_s(job: Job, attempt: Attempt) -> float:
    """A GPU can be busy with start-up, as when a model is compiled."""
    own = [each for each in usage.describe(job).attempts if each.number == attempt.number]
    first = next((point for each in own for point in each.points if point.throughput), None)
    if first is None or attempt.started_at is None:
        return 0.0
    return (first.started_at - attempt.started_at).total_seconds()


def _mean(readings: Sequence[tuple[float | None, float | None]]) -> float | None:
    """Of the values that are known, weighted by their seconds."""
    known = [(value, time_s) for value, time_s in readings if value and time_s]
    return fmean([value for value, _ in known], [time_s for _, time_s in known]) if known else None
