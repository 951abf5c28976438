"""Says in plain words why a job waits. The words change only when the cause does."""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Sequence

from scheduler.allocation.common.hardware import Card
from scheduler.allocation.costs.candidates import Menu, Obstacle
from scheduler.allocation.model.snapshot import AccountKey, Job
from scheduler.allocation.queue.reservations import Hold, held_gpu_ids
from scheduler.allocation.state.free_capacity import Room
from scheduler.allocation.state.gpu_assignments import Tenancy
from scheduler.allocation.state.host_claims import Claims
from scheduler.allocation.state.node_jobs import Tenants

BACKING_OFF = "Backing off: it pauses for a while between one attempt and the next."
DESTINATION_BUSY = "It is moving, and the job on its new GPUs is still saving its state."

_HOST_IS_FULL = "The nodes with free GPUs have too few cores or too little memory left for it."
_MAX_CAUSES_SHOWN = 2
_WHY_NOT = {
    Obstacle.ACCESS: "is on a node that may not run it",
    Obstacle.MEMORY: "has too little memory for it",
    Obstacle.HOST: "is on nodes with too few cores or too little memory for it",
    Obstacle.DOES_NOT_RUN: "was seen not to run this workload",
    Obstacle.FLOOR: "is not sure to hold its speed floor",
    Obstacle.TIME_LIMIT: "is not sure to finish it within its time limit",
}


def making_way(job: Job) -> str:
    return f"Job {job.id} is moving to leave it GPUs that suit it better."


def for_a_better_card(passed_over: Tenancy, cards: Iterable[Card]) -> str:
    return (
        f"It waits briefly for a GPU of type {_types(cards)}, on which its work costs "
        f"less in energy and time than on the free {passed_over.ladder.slot.card.gpu_type}."
    )


def at_quota(account: AccountKey, ceiling: float) -> str:
    return (
        f"It waits for room under {_quota(account, ceiling)}. Jobs that wait ahead of it count too."
    )


def beyond_quota(gpus: int, account: AccountKey, ceiling: float) -> str:
    return f"It needs {_count(gpus)}, which is more than {_quota(account, ceiling)}."


def _quota(account: AccountKey, ceiling: float) -> str:
    return f"the quota of {account.kind} {account.name}, {_count(ceiling)}"


def _count(gpus: float) -> str:
    return f"{gpus:g} GPU{'' if gpus == 1 else 's'}"


class WaitReasons:
    """Explains waits by what is left of the cluster once the plan's starts have their GPUs."""

    def __init__(
        self, room: Room, assigned_gpu_ids: Collection[str], holds: Sequence[Hold], tenants: Tenants
    ) -> None:
        self._claims = room.claims and Claims(tenants)
        self._room = room
        self._holds = {hold.job: hold for hold in holds}
        self._free = room.free_gpus(without=assigned_gpu_ids)
        self._unheld = room.free_gpus(without=held_gpu_ids(holds).union(assigned_gpu_ids))
        self._known: dict[object, str] = {}

    def of(self, job: Job, menu: Menu) -> str:
        hold = self._holds.get(job)
        if hold and hold.for_watts:
            return "Starting it would exceed the cluster's power cap. It is next, as jobs end."
        if hold and self._lacks_its_host(menu):
            nodes = " and ".join(hold.nodes)
            return f"{_HOST_IS_FULL} It is next: {nodes} takes no other job until it fits."
        if hold and job.gpus > 1:
            return (
                f"It needs {_gpus(menu)}, and some are busy. It is next: GPUs on "
                f"{' and '.join(hold.nodes)} are held for it as their jobs end."
            )
        is_plain = self._room.most_w == math.inf and not self._room.claims
        key = menu.reach if menu.choices and is_plain else menu
        if key not in self._known:
            self._known[key] = self._explain(menu)
        return self._known[key]

    def _explain(self, menu: Menu) -> str:
        if not menu.choices:
            return f"No such GPU at present: {_what_is_missing(menu)}."
        if all(ladder.least_watts > self._room.most_w for ladder in menu.choices):
            others = "only the services" if self._room.serving else "no other job"
            return f"It would exceed the cluster's power cap even if {others} ran."
        hardware = self._room.hardware
        cards = list(dict.fromkeys(ladder.slot.card for ladder in menu.choices))
        causes = self._unavailability(cards)
        if not any(hardware.is_available(ladder.slot) for ladder in menu.choices):
            sentences = [f"The GPUs that it needs ({_types(cards)}) are unavailable: {causes}."]
        else:
            sentences = [self._shortage(menu, _types(cards))]
            if causes:
                sentences.append(f"Some are unavailable: {causes}.")
        for obstacle, why_not in _WHY_NOT.items():
            passed_over = [
                card
                for card, its_obstacle in menu.obstacles.items()
                if its_obstacle is obstacle and self._free.parts(card, menu.needs.gpus)
            ]
            if passed_over:
                sentences.append(f"A free {_types(passed_over)} {why_not}.")
        return " ".join(sentences)

    def _lacks_its_host(self, menu: Menu) -> bool:
        """Whether it has GPUs to start on, but only on nodes that have no room for it."""
        slots = [ladder.slot for ladder in menu.choices if self._free.fits(ladder.slot)]
        if not slots or (claims := self._claims) is None:
            return False
        return not any(self._free.fits(slot, claims.admits([menu], slot)) for slot in slots)

    def _shortage(self, menu: Menu, types: str) -> str:
        slots, card_of = [ladder.slot for ladder in menu.choices], self._room.hardware.card_of
        cards = {slot.card for slot in slots if self._free.fits(slot)}
        holds = [h for h in self._holds.values() if any(card_of[g] in cards for g in h.gpu_ids)]
        if self._lacks_its_host(menu):
            return _HOST_IS_FULL
        if any(map(self._unheld.fits, slots)) and self._room.most_w < math.inf:
            return "The cluster is at its power cap."
        for hold in holds:
            return (
                f"The free GPUs on {' and '.join(hold.nodes)} are held for a larger job, "
                f"job {hold.job.id}, which is ahead in the queue."
            )
        if menu.needs.gpus > 1:
            return f"It needs {_gpus(menu, 'free ')} ({types}), and too many are busy."
        return f"Every GPU that it can use ({types}) is busy."

    def _unavailability(self, cards: Iterable[Card]) -> str:
        if not self._room.hardware.unavailable_ids:
            return ""
        causes = sum((self._room.hardware.unavailability[card] for card in cards), Counter[str]())
        return "; ".join(cause for cause, _ in causes.most_common(_MAX_CAUSES_SHOWN))


def _gpus(menu: Menu, adjective: str = "") -> str:
    needs = menu.needs
    nodes = "one node" if needs.max_nodes == 1 else f"up to {needs.max_nodes} nodes"
    if needs.min_nodes > 1:
        nodes = f"{' to '.join(map(str, sorted({needs.min_nodes, needs.max_nodes})))} nodes"
    return f"{needs.gpus} {adjective}GPUs on {nodes}"


def _types(cards: Iterable[Card]) -> str:
    return " or ".join(sorted({card.gpu_type for card in cards}))


def _what_is_missing(menu: Menu) -> str:
    """The need that the most promising card fails on."""
    needs, obstacles = menu.needs, menu.obstacles.values()
    if Obstacle.GPU_COUNT in obstacles:
        if needs.max_nodes > 1:
            return f"no {needs.max_nodes} nodes have {needs.gpus} GPUs of one kind, in equal parts"
        return f"no node has {needs.gpus} GPUs of one kind that it can use"
    if Obstacle.HOST in obstacles:
        wanted = [f"{needs.cpus} cores"] * bool(needs.cpus)
        wanted += [f"{needs.memory_gb or 0:.4g} GB of memory"] * bool(needs.memory_gb)
        return f"no node with a GPU that it can use has {' and '.join(wanted)}"
    if Obstacle.MEMORY in obstacles:
        if (needs.outgrew_gpu_memory_gb or 0) >= (needs.gpu_memory_gb or 0):
            return f"it needs more than {needs.outgrew_gpu_memory_gb or 0:.4g} GB of GPU memory"
        return f"it needs {needs.gpu_memory_gb:.4g} GB of GPU memory"
    if Obstacle.ACCESS in obstacles:
        return (
            "no node may run it. An admin has to map its user to a Unix account, allow them on a "
            "node, or upgrade the node's agent"
        )
    if needs.gpu_types:
        return f"the cluster has no {' or '.join(sorted(needs.gpu_types))}"
    return "the cluster has no GPUs"
