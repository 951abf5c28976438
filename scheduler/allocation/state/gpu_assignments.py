"""Who has which GPUs: one job, or two on one GPU, whether they run already or are to start."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from scheduler.allocation.common.hardware import Slot
from scheduler.allocation.costs.candidates import Menu, Menus
from scheduler.allocation.costs.pairs import Pair, running_ladder
from scheduler.allocation.costs.power_curves import Ladder, Rung
from scheduler.allocation.model.snapshot import Job


@dataclass(slots=True, eq=False)
class Tenancy:
    """`jobs` are in the order of the ladder's customers. A job with no `gpu_ids` is to start."""

    jobs: tuple[Job, ...]
    gpu_ids: tuple[str, ...]
    ladder: Ladder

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
    def rung(self) -> Rung | None:
        """None for a new tenancy, and where the limit in force is no longer on offer."""
        return None if self.is_new else self.ladder.at(self.limit_w)

    def stopping(self, replicas: Collection[tuple[int, int]]) -> "Tenancy":
        """The same, once these jobs' replicas have been asked to stop."""
        leaving = [job for job in self.jobs if (job.id, job.replica) in replicas]
        jobs = (replace(job, stopping=True) if job in leaving else job for job in self.jobs)
        return replace(self, jobs=tuple(jobs)) if leaving else self


def running_tenancies(
    running: Sequence[Job], menu_of: Mapping[Job, Menu], menus: Menus
) -> tuple[list[Tenancy], list[Job]]:
    """The tenancies, and the jobs that are in none since their needs no longer match their GPUs."""
    by_gpus: dict[tuple[str, ...], list[Job]] = {}
    for job in running:
        by_gpus.setdefault(job.gpu_ids, []).append(job)
    tenancies, others, lone = [], [], menus.recent("tenancies")
    for gpu_ids, jobs in by_gpus.items():
        if len(jobs) == 1 and (known := lone.get(jobs[0])):
            tenancies.append(known)
            continue
        slot = menus.hardware.slot_of(gpu_ids)
        if slot and (ladder := _ladder(jobs, slot, menu_of, menus)):
            tenancies.append(Tenancy(tuple(jobs), gpu_ids, ladder))
            if len(jobs) == 1 and not jobs[0].is_racing:
                lone[jobs[0]] = tenancies[-1]
        else:
            others += jobs
    return tenancies, others


def _ladder(
    jobs: Sequence[Job], slot: Slot, menu_of: Mapping[Job, Menu], menus: Menus
) -> Ladder | None:
    first, last = menu_of[jobs[0]], menu_of[jobs[-1]]
    if len(jobs) == 1:
        return first.ladders.get(slot)
    if len(jobs) == 2 and slot in first.ladders and slot in last.ladders:
        return running_ladder(Pair(first, last, slot), _limit_in_force_w(jobs), menus)
    return None


def _limit_in_force_w(jobs: Sequence[Job]) -> float | None:
    """Of two on one GPU, the higher holds."""
    first, last = jobs[0].power_limit_w, jobs[-1].power_limit_w
    return None if first is None or last is None else max(first, last)
