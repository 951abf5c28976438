"""Says in plain words why a job waits. The words change only when the cause does."""

from collections import Counter
from collections.abc import Collection, Iterable

from scheduler.allocation.cluster import Card, Cluster, FreeGpus
from scheduler.allocation.holding import Hold
from scheduler.allocation.job_classes import JobClass, Obstacle
from scheduler.allocation.snapshot import Job

BACKING_OFF = "Backing off: it pauses for a while between one attempt and the next."

_MAX_CAUSES_SHOWN = 2
_WHY_NOT = {
    Obstacle.MEMORY: "has too little memory for it",
    Obstacle.DOES_NOT_RUN: "was seen not to run this workload",
    Obstacle.FLOOR: "is not sure to hold its speed floor",
}


class WaitReasons:
    """Explains waits by what is left of the cluster once the plan's starts have their GPUs."""

    def __init__(
        self, cluster: Cluster, assigned_gpu_ids: Collection[str], hold: Hold | None
    ) -> None:
        self._hold = hold
        self._free = FreeGpus(cluster, without=assigned_gpu_ids)
        self._held_cards = {
            Card.of(cluster.gpus[gpu_id])
            for gpu_id in (hold.gpu_ids if hold else ())
            if cluster.is_free(cluster.gpus[gpu_id])
        }
        self._causes: dict[Card, Counter[str]] = {}
        self._most_available: dict[Card, int] = {}
        for card, nodes in cluster.gpus_by_card.items():
            causes = (gpu.unavailable.rstrip(".") for gpu in cluster.gpus_of(card))
            self._causes[card] = Counter(filter(None, causes))
            self._most_available[card] = max(
                sum(not gpu.unavailable for gpu in gpus) for gpus in nodes.values()
            )
        self._by_class: dict[JobClass, str] = {}

    def of(self, job: Job, job_class: JobClass) -> str:
        if self._hold and job is self._hold.job and job.gpus > 1:
            return (
                f"It needs {job.gpus} GPUs on one node, and some are busy. It is next: GPUs on "
                f"{self._hold.node} are held for it as their jobs end."
            )
        if job_class not in self._by_class:
            self._by_class[job_class] = self._explain(job_class)
        return self._by_class[job_class]

    def _explain(self, job_class: JobClass) -> str:
        if not job_class.alone:
            return f"No such GPU at present: {_what_is_missing(job_class)}."
        gpus, types = job_class.sample.gpus, _types(job_class.alone)
        causes = self._unavailability(job_class.alone)
        if all(self._most_available[card] < gpus for card in job_class.alone):
            sentences = [f"The GPUs that it needs ({types}) are unavailable: {causes}."]
        else:
            sentences = [self._shortage(job_class, types)]
            if causes:
                sentences.append(f"Some are unavailable: {causes}.")
        for obstacle, why_not in _WHY_NOT.items():
            passed_over = [
                card
                for card, its_obstacle in job_class.obstacles.items()
                if its_obstacle is obstacle and self._free.room_for(card, gpus)
            ]
            if passed_over:
                sentences.append(f"A free {_types(passed_over)} {why_not}.")
        return " ".join(sentences)

    def _shortage(self, job_class: JobClass, types: str) -> str:
        gpus = job_class.sample.gpus
        held = self._held_cards.intersection(job_class.alone)
        if self._hold and any(self._free.room_for(card, gpus) for card in held):
            return (
                f"The free GPUs on {self._hold.node} are held for a larger job, "
                f"job {self._hold.job.id}, which is ahead in the queue."
            )
        if gpus > 1:
            return f"It needs {gpus} free GPUs on one node ({types}), and too many are busy."
        return f"Every GPU that it can use ({types}) is busy."

    def _unavailability(self, cards: Iterable[Card]) -> str:
        causes = sum((self._causes[card] for card in cards), Counter[str]())
        return "; ".join(cause for cause, _ in causes.most_common(_MAX_CAUSES_SHOWN))


def _types(cards: Iterable[Card]) -> str:
    return " or ".join(sorted({card.gpu_type for card in cards}))


def _what_is_missing(job_class: JobClass) -> str:
    """The need that the most promising card fails on."""
    job, obstacles = job_class.sample, job_class.obstacles.values()
    if Obstacle.GPU_COUNT in obstacles:
        return f"no node has {job.gpus} GPUs of one kind that it can use"
    if Obstacle.MEMORY in obstacles:
        if (job.outgrew_gpu_memory_gb or 0) >= (job.gpu_memory_gb or 0):
            return f"it needs more than {job.outgrew_gpu_memory_gb or 0:.4g} GB of GPU memory"
        return f"it needs {job.gpu_memory_gb:.4g} GB of GPU memory"
    if job.gpu_types:
        return f"the cluster has no {' or '.join(sorted(job.gpu_types))}"
    return "the cluster has no GPUs"
