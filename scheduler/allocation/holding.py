"""Keeps GPUs for the first job that cannot start, so that later arrivals cannot starve it."""

from collections.abc import Collection
from dataclasses import dataclass

from scheduler.allocation.cluster import Cluster
from scheduler.allocation.job_classes import JobClass
from scheduler.allocation.snapshot import Gpu, Job


@dataclass(frozen=True, slots=True)
class Hold:
    """While `job` waits, no later job starts on `gpu_ids`, alone or beside another."""

    job: Job
    node: str
    gpu_ids: frozenset[str]


def choose_hold(
    job: Job, job_class: JobClass, cluster: Cluster, just_assigned: Collection[str]
) -> Hold | None:
    """The GPUs with the fewest jobs to wait for, or None if no node could take the job.

    Nothing is remembered between rounds: held GPUs only ever lose jobs, so the next round picks
    them again, or others that are nearer to being free.
    """

    def jobs_on(gpu: Gpu) -> int:
        return cluster.jobs_on[gpu.id] + (gpu.id in just_assigned)

    candidates = []
    for card in job_class.alone:
        for gpus in cluster.gpus_by_card[card].values():
            available = sorted((gpu for gpu in gpus if not gpu.unavailable), key=jobs_on)
            if len(available) >= job.gpus:
                candidates.append(available[: job.gpus])
    if not candidates:
        return None
    chosen = min(candidates, key=lambda gpus: (sum(map(jobs_on, gpus)), gpus[0].node, gpus[0].id))
    held_ids = frozenset(gpu.id for gpu in chosen if gpu.id not in just_assigned)
    return Hold(job, chosen[0].node, held_ids)
