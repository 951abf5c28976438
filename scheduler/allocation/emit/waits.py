"""Works out why each job waits. The words change only when the cause does."""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Iterator

from scheduler.allocation.common.hardware import GpuClass
from scheduler.allocation.common.wording import waking
from scheduler.allocation.costs.candidates import Candidates, Obstacle
from scheduler.allocation.emit.wait_reasons import (
    beyond_quota,
    gpus_needed,
    held_by_a_desktop,
    quota,
    type_names,
    what_is_missing,
)
from scheduler.allocation.model.plan import Wait
from scheduler.allocation.model.snapshot import Job
from scheduler.allocation.placement.draft import Draft
from scheduler.allocation.queue.reservations import reserved_gpu_ids
from scheduler.allocation.state.host_claims import Claims
from scheduler.eligibility import Exclusion

_HOST_IS_FULL = "The nodes with free GPUs have too few cores or too little memory left for it."
_MAX_CAUSES_SHOWN = 2
# Further back, a reason names no reservation, so that a long queue's reasons stay true.
_FRONT_JOBS = 200
_WHY_NOT = {
    Exclusion.ACCESS: "is on a node that may not run it",
    Exclusion.GPU_MEMORY: "has too little memory for it",
    Exclusion.HOST: "is on nodes with too few cores or too little memory for it",
    Obstacle.DOES_NOT_RUN: "was seen not to run this workload",
    Obstacle.FLOOR: "is not sure to meet its speed floor",
    Obstacle.TIME_LIMIT: "is not sure to finish it within its time limit",
}


def waits(draft: Draft, started: Collection[Job]) -> Iterator[Wait]:
    """A service waits while it is short of its rate, even if some of its replicas start."""
    context = draft.context
    if len(started) == len(context.snapshot.waiting) and not context.sizings:
        return
    reasons = _WaitReasons(draft, started)
    for job in context.snapshot.waiting:
        if sizing := context.sizings.get(job):
            unstarted = [replica for replica in sizing.new if replica not in started]
            has_replicas = sizing.running or len(unstarted) < len(sizing.new)
            if sizing.shortfall and (has_replicas or not unstarted):
                yield Wait(job.id, sizing.shortfall)
            elif unstarted and not sizing.meets_rate:
                yield Wait(job.id, reasons.of(unstarted[0]))
        elif job not in started:
            yield Wait(job.id, reasons.of(job))


def _put_off(draft: Draft) -> Iterator[tuple[Job, str]]:
    """The jobs that have GPUs to go to, but do not start yet."""
    for job in draft.context.incoming.delayed:
        yield job, "It is moving, and the job on its new GPUs is still saving its state."
    for start, better in draft.patient.items():
        why = f"its work costs less in energy and time than on the free {start.shape.gpu_type}"
        yield (
            start.jobs[0],
            f"It waits briefly for a GPU of type {type_names(better)}, on which {why}.",
        )
    for start in draft.waking:
        reason = waking(draft.context.wake_costs.unready_nodes(start.gpu_ids))
        yield from ((job, reason) for job in start.jobs)
    for job, leaver in draft.displaced.items():
        yield (
            job,
            f"It waits for the GPUs of job {leaver.id}, which is moving. They suit it better.",
        )


class _WaitReasons:
    """Explains waits by what is left of the cluster once the plan's starts have their GPUs."""

    def __init__(self, draft: Draft, started: Collection[Job]) -> None:
        self._draft = draft
        self._capacity = capacity = draft.context.capacity
        self._claims = capacity.claims and Claims(draft.node_jobs)
        self._reservations = {each.job: each for each in draft.reservations}
        taken = draft.taken.union(*(stop.destination for stop in draft.stops))
        self._free = capacity.free_gpus(without=taken)
        self._unreserved = capacity.free_gpus(without=taken | reserved_gpu_ids(draft.reservations))
        self._put_off = dict(_put_off(draft))
        self._front = set(draft.context.queue[: len(started) + _FRONT_JOBS])
        self._known: dict[object, str] = {}

    def of(self, job: Job) -> str:
        context, ceilings = self._draft.context, self._capacity.quotas.ceilings
        if account := context.outgrown.get(job):
            return beyond_quota(job.gpus, account, ceilings[account])
        if account := self._draft.over_quota.get(job):
            name = quota(account, ceilings[account])
            return f"It waits for room under {name}. Jobs that wait ahead of it count too."
        if (candidates := context.candidates_of.get(job)) is None:
            return "Backing off: it pauses for a while between one attempt and the next."
        if job in self._put_off:
            return self._put_off[job]
        reservation = self._reservations.get(job)
        if reservation and reservation.for_watts:
            return "Starting it would exceed the cluster's power cap. It is next, as jobs end."
        if reservation and job.whole_nodes:
            nodes = " and ".join(reservation.nodes)
            return f"It needs whole nodes. It is next: {nodes} takes no other job until it starts."
        if reservation and self._lacks_its_host(candidates):
            nodes = " and ".join(reservation.nodes)
            return f"{_HOST_IS_FULL} It is next: {nodes} takes no other job until it fits."
        if reservation and job.gpus > 1:
            return (
                f"It needs {gpus_needed(candidates)}, and some are busy. It is next: GPUs on "
                f"{' and '.join(reservation.nodes)} are reserved for it as their jobs end."
            )
        is_plain = self._capacity.most_w == math.inf and not self._capacity.claims
        is_near = job in self._front
        key = candidates.signature if candidates.choices and is_plain else candidates, is_near
        if key not in self._known:
            self._known[key] = self._explain(candidates, is_near)
        return self._known[key]

    def _explain(self, candidates: Candidates, is_near: bool) -> str:
        if not candidates.choices:
            missing = held_by_a_desktop(candidates) or what_is_missing(candidates)
            return f"No such GPU at present: {missing}."
        if all(curve.least_watts > self._capacity.most_w for curve in candidates.choices):
            others = "only the services" if self._capacity.serving else "no other job"
            return f"It would exceed the cluster's power cap even if {others} ran."
        gpu_classes = list(dict.fromkeys(shape.gpu_class for shape in candidates.shapes))
        causes, types = self._unavailability(gpu_classes), type_names(gpu_classes)
        if not any(map(self._capacity.hardware.is_available, candidates.shapes)):
            sentences = [f"The GPUs that it needs ({types}) are unavailable: {causes}."]
        else:
            sentences = [self._shortage(candidates, types, is_near)]
            if causes:
                sentences.append(f"Some are unavailable: {causes}.")
        for obstacle, why_not in _WHY_NOT.items():
            passed_over = [
                gpu_class
                for gpu_class, its_obstacle in candidates.obstacles.items()
                if its_obstacle is obstacle and self._free.parts(gpu_class, candidates.needs.gpus)
            ]
            if passed_over:
                sentences.append(f"A free {type_names(passed_over)} {why_not}.")
        return " ".join(sentences)

    def _lacks_its_host(self, candidates: Candidates) -> bool:
        """Whether it has GPUs to start on, but only on nodes with too few cores or too little
        memory.
        """
        shapes = list(filter(self._free.fits, candidates.shapes))
        if not shapes or (claims := self._claims) is None:
            return False
        return not any(self._free.fits(each, claims.admits([candidates], each)) for each in shapes)

    def _shortage(self, candidates: Candidates, types: str, is_near: bool) -> str:
        shapes, class_of = candidates.shapes, self._capacity.hardware.class_of
        if candidates.needs.whole_nodes:
            return f"It needs whole nodes ({types}), and too few are empty."
        if self._lacks_its_host(candidates):
            return _HOST_IS_FULL
        if any(map(self._unreserved.fits, shapes)) and self._capacity.most_w < math.inf:
            return "The cluster is at its power cap."
        usable = {
            each for shape in filter(self._free.fits, shapes) for each in shape.gpu_class.plain
        }
        for ahead in self._reservations.values() if is_near else ():
            if any(class_of[gpu_id] in usable for gpu_id in ahead.gpu_ids):
                return (
                    f"The free GPUs on {' and '.join(ahead.nodes)} are reserved for a larger job, "
                    f"job {ahead.job.id}, which is ahead in the queue."
                )
        taken = "busy" if is_near else "busy or reserved"
        if candidates.needs.gpus > 1:
            needed = gpus_needed(candidates, "free ")
            return f"It needs {needed} ({types}), and too many are {taken}."
        return f"Every GPU that it can use ({types}) is {taken}."

    def _unavailability(self, gpu_classes: Iterable[GpuClass]) -> str:
        if not (hardware := self._capacity.hardware).unavailable_ids:
            return ""
        plain = dict.fromkeys(p for own in gpu_classes for p in hardware.classes if own.covers(p))
        causes = sum((hardware.unavailability[each] for each in plain), Counter[str]())
        return "; ".join(cause for cause, _ in causes.most_common(_MAX_CAUSES_SHOWN))
