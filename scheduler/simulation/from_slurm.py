"""Turns Slurm's accounting into a trace, with stand-ins for what it does not record.

Slurm knows how long a job held how many GPUs, but neither what it computed nor how much. So each
job is given a workload of the truth, and the work that this does in the time that the job took.
"""

import random
from collections import Counter
from functools import cache
from statistics import fmean

from scheduler.catalog import Workload
from scheduler.errors import InputError
from scheduler.formats.sacct import Accounting, SlurmJob
from scheduler.formats.traces import TraceJob
from scheduler.hardware import find_spec, sole_variant
from scheduler.simulation.fleet import Fleet

_Speeds = dict[Workload, dict[str, float]]


def replay(accounting: Accounting, fleet: Fleet, seed: int) -> tuple[list[TraceJob], list[str]]:
    """The trace, and lines that say what was skipped and assumed."""
    runnable = cache(lambda gpus: _runnable(fleet, gpus))
    skipped = Counter(accounting.skipped)
    assumed: Counter[str] = Counter()
    trace = []
    for job in accounting.jobs:
        speeds = runnable(job.gpus)
        if not speeds:
            skipped[f"of {job.gpus} GPUs, which this cluster cannot run"] += 1
            continue
        named = [workload for workload in speeds if workload.model.lower() == job.name.lower()]
        workload = _draw(named or _most_portable(speeds), job, seed)
        own = speeds[workload]
        gpu_type = _same_type(job.gpu_type, own)
        speed = (
            own[gpu_type] if gpu_type else fmean(own.values(), [fleet.counts[one] for one in own])
        )
        unknown = {"workload": not named, "gpu_type": not gpu_type, "end": job.is_unfinished}
        assumed.update(name for name, is_unknown in unknown.items() if is_unknown)
        trace.append(
            TraceJob(
                job.arrival_s,
                workload,
                job.gpus,
                work=job.elapsed_s * speed,
                user=job.user,
                time_limit_s=job.time_limit_s,
            )
        )
    left_out = "; ".join(f"{count} {reason}" for reason, count in skipped.items())
    if not trace:
        raise InputError(f"no job of sacct's output can be replayed: {left_out}")
    replayed = "1 job is" if len(trace) == 1 else f"{len(trace)} jobs are"
    lines = [f"Slurm's accounting: {replayed} replayed."]
    lines += [f"Skipped: {left_out}."] * bool(skipped)
    return trace, lines + _assumptions(assumed)


def _runnable(fleet: Fleet, gpus: int) -> _Speeds:
    speeds = {workload: fleet.true_speeds(workload, gpus) for workload in fleet.truth.workloads}
    return {workload: own for workload, own in speeds.items() if own}


def _most_portable(speeds: _Speeds) -> list[Workload]:
    most = max(map(len, speeds.values()))
    return [workload for workload, own in speeds.items() if len(own) == most]


def _draw(workloads: list[Workload], job: SlurmJob, seed: int) -> Workload:
    """A user's jobs of one name are one workload, and so are the tasks of an array."""
    name = job.name or job.id.partition("_")[0]
    return random.Random(f"sacct {seed} {job.user} {name}").choice(workloads)


def _same_type(recorded: str, speeds: dict[str, float]) -> str | None:
    if gpu_type := sole_variant(recorded, speeds):
        return gpu_type
    spec = find_spec(recorded) if recorded else None
    return next((name for name in speeds if spec and find_spec(name) == spec), None)


def _assumptions(counts: Counter[str]) -> list[str]:
    sentences = {
        "workload": "named after no model of the truth: each user and name is given a workload "
        "at random (see --seed), so speeds and energy are those of stand-ins",
        "gpu_type": "whose GPU type is not recorded, or not in the cluster: the work is what the "
        "cluster's average GPU does in the elapsed time",
        "end": "still running: only the time so far counts",
    }
    return [
        f"Assumed for {counts[key]} of them, {text}."
        for key, text in sentences.items()
        if counts[key]
    ]
