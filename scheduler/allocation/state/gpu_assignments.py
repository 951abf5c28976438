"""Who has which GPUs: one job, or two on one GPU, whether they run already or are to start."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from scheduler.allocation.common.hardware import Shape
from scheduler.allocation.costs.candidates import Candidates, Pricer
from scheduler.allocation.costs.pairs import Pair, running_curve
from scheduler.allocation.costs.power_curves import PowerCurve, PowerPoint
from scheduler.allocation.model.snapshot import Job


@dataclass(slots=True, eq=False)
class GpuAssignment:
    """`jobs` are in the order of the curve's. A job with no `gpu_ids` is to start."""

    jobs: tuple[Job, ...]
    gpu_ids: tuple[str, ...]
    curve: PowerCurve

    @property
    def shape(self) -> Shape:
        return self.curve.shape

    @property
    def is_new(self) -> bool:
        return not (self.jobs[0].gpu_ids and self.jobs[-1].gpu_ids)

    @property
    def is_stopping(self) -> bool:
        return self.jobs[0].stopping or self.jobs[-1].stopping

    @property
    def limit_w(self) -> float | None:
        return _limit_in_force_w(self.jobs)

    @property
    def point(self) -> PowerPoint | None:
        """None for a new assignment, and where the limit in force is no longer on offer."""
        return None if self.is_new else self.curve.at(self.limit_w)

    def stopping(self, replicas: Collection[tuple[int, int]]) -> "GpuAssignment":
        """The same, once these jobs' replicas have been asked to stop."""
        leaving = [job for job in self.jobs if (job.id, job.replica) in replicas]
        jobs = (replace(job, stopping=True) if job in leaving else job for job in self.jobs)
        return replace(self, jobs=tuple(jobs)) if leaving else self


def running_assignments(
    running: Sequence[Job], candidates_of: Mapping[Job, Candidates], pricer: Pricer
) -> tuple[list[GpuAssignment], list[Job]]:
    """The assignments, and the jobs that have none since their needs no longer match their GPUs."""
    by_gpus: dict[tuple[str, ...], list[Job]] = {}
    for job in running:
        by_gpus.setdefault(job.gpu_ids, []).append(job)
    assignments, others, lone = [], [], pricer.recent("assignments")
    for gpu_ids, jobs in by_gpus.items():
        if len(jobs) == 1 and (known := lone.get(jobs[0])):
            assignments.append(known)
            continue
        shape = pricer.hardware.shape_of(gpu_ids, jobs[0])
        if shape and (curve := _curve(jobs, shape, candidates_of, pricer)):
            assignments.append(GpuAssignment(tuple(jobs), gpu_ids, curve))
            if len(jobs) == 1 and not jobs[0].floor_varies:
                lone[jobs[0]] = assignments[-1]
        else:
            others += jobs
    return assignments, others


def _curve(
    jobs: Sequence[Job], shape: Shape, candidates_of: Mapping[Job, Candidates], pricer: Pricer
) -> PowerCurve | None:
    first, last = candidates_of[jobs[0]], candidates_of[jobs[-1]]
    if len(jobs) == 1:
        return first.curves.get(shape)
    if len(jobs) == 2 and shape in first.curves and shape in last.curves:
        return running_curve(Pair(first, last, shape), _limit_in_force_w(jobs), pricer)
    return None


def _limit_in_force_w(jobs: Sequence[Job]) -> float | None:
    """Of two jobs on one GPU, the higher limit applies."""
    first, last = jobs[0].power_limit_w, jobs[-1].power_limit_w
    return None if first is None or last is None else max(first, last)
