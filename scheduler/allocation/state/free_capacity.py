"""What is left for new jobs: free GPUs, their hosts, watts under the cap, and quotas."""

import copy
import math
from collections import Counter
from collections.abc import Collection, Sequence

from scheduler.allocation.common.hardware import Card, Hardware, Slot
from scheduler.allocation.costs.quotas import Quotas
from scheduler.allocation.model.snapshot import Job
from scheduler.allocation.state.host_claims import Admits, Claims
from scheduler.hosts.shares import Share


class Room:
    """`reserved` GPUs are kept for jobs on the move, and count as having a job. Those that are
    `serving` hold a service's replica, which has no end.

    `headroom_w` is what new jobs may add to the cluster's draw, and `most_w` what they could add
    if only the services ran. Both are infinite with no cap. With no `claims`, any free GPU comes
    with enough of its host. `spare` is what a card's nodes with free GPUs have for new jobs.
    """

    def __init__(
        self, hardware: Hardware, running: Sequence[Job], reserved: Collection[str] = ()
    ) -> None:
        self.hardware = hardware
        self.headroom_w = self.most_w = math.inf
        self.claims: Claims | None = None
        self.quotas = Quotas({}, {})
        self.spare: dict[Card, Share] = {}
        self.jobs_on = Counter([gpu_id for job in running for gpu_id in job.gpu_ids])
        self.jobs_on.update(reserved)
        self.serving = {
            g for job in running if job.service and not job.stopping for g in job.gpu_ids
        }
        self._free = {
            card: [
                free
                for gpus in reversed(by_node.values())
                if (free := [g.id for g in gpus if not g.unavailable and g.id not in self.jobs_on])
            ]
            for card, by_node in hardware.gpus_by_card.items()
        }

    def only(self, gpu_ids: Collection[str]) -> "Room":
        """The same, with no free GPUs but those among these."""
        room = copy.copy(self)
        room.spare = {}
        room._free = {
            card: [free for own in nodes if (free := [g for g in own if g in gpu_ids])]
            for card, nodes in self._free.items()
        }
        return room

    def free_gpus(self, without: Collection[str] = ()) -> "FreeGpus":
        free = FreeGpus()
        for card, nodes in self._free.items():
            for gpu_ids in nodes:
                free.shelve(card, [gpu_id for gpu_id in gpu_ids if gpu_id not in without])
        return free

    def free_by_node(self, card: Card, without: Collection[str] = ()) -> dict[str, list[str]]:
        nodes = ([g for g in gpu_ids if g not in without] for gpu_ids in reversed(self._free[card]))
        return {self.hardware.gpus[free[0]].node: free for free in nodes if free}


class FreeGpus:
    """Free GPUs, handed out by best fit so that whole nodes stay free for large jobs."""

    def __init__(self) -> None:
        # By card, then by how many are free on a node: each such node's free GPUs.
        self._shelves: dict[Card, dict[int, list[list[str]]]] = {}

    def __len__(self) -> int:
        return sum(map(self.parts, self._shelves))

    def shelve(self, card: Card, gpu_ids: list[str]) -> None:
        """Add all the free GPUs of one node."""
        if gpu_ids:
            self._shelves.setdefault(card, {}).setdefault(len(gpu_ids), []).append(gpu_ids)

    def parts(self, card: Card, gpus: int = 1) -> int:
        """How many sets of this many GPUs, each within a node, the card has free."""
        shelves = self._shelves.get(card, {})
        return sum(free // gpus * len(nodes) for free, nodes in shelves.items())

    def fits(self, slot: Slot, admits: Admits | None = None) -> bool:
        if admits:
            return len(self._admitting(slot, admits)) == slot.nodes
        missing, wanted = slot.nodes, slot.gpus_per_node
        for free, nodes in self._shelves.get(slot.card, {}).items():
            if free >= wanted and (missing := missing - len(nodes)) <= 0:
                return True
        return False

    def take(self, slot: Slot, admits: Admits | None = None) -> tuple[str, ...] | None:
        """GPUs of the nodes that have the fewest to spare, or None if the slot does not fit."""
        chosen, wanted = self._admitting(slot, admits), slot.gpus_per_node
        if len(chosen) < slot.nodes:
            return None
        taken = [nodes.pop(index) for nodes, index in chosen]
        for gpu_ids in taken:
            self.shelve(slot.card, gpu_ids[wanted:])
        return tuple([gpu_id for gpu_ids in taken for gpu_id in gpu_ids[:wanted]])

    def _admitting(self, slot: Slot, admits: Admits | None) -> list[tuple[list[list[str]], int]]:
        """Up to as many nodes as the slot needs, each as its shelf and its place there."""
        found, wanted = [], slot.gpus_per_node
        for free, nodes in sorted(self._shelves.get(slot.card, {}).items()):
            for index in range(len(nodes) - 1, -1, -1) if free >= wanted else ():
                if admits is None or admits(nodes[index][0]):
                    found.append((nodes, index))
                    if len(found) == slot.nodes:
                        return found
        return found
