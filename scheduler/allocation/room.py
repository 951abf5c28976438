"""What is left for new jobs: free GPUs, and watts under the cap."""

import math
from collections import Counter
from collections.abc import Collection, Sequence

from scheduler.allocation.hardware import Card, Hardware, Slot
from scheduler.allocation.snapshot import Job


class Room:
    """`reserved` GPUs are kept for jobs on the move, and count as having a job. Those that are
    `serving` hold a service's replica, which has no end.

    `headroom_w` is what new jobs may add to the cluster's draw, and `most_w` what they could add
    if only the services ran. Both are infinite with no cap.
    """

    def __init__(
        self, hardware: Hardware, running: Sequence[Job], reserved: Collection[str] = ()
    ) -> None:
        self.hardware = hardware
        self.headroom_w = self.most_w = math.inf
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

    def free_gpus(self, without: Collection[str] = ()) -> "FreeGpus":
        free = FreeGpus()
        for card, nodes in self._free.items():
            for gpu_ids in nodes:
                free.shelve(card, [gpu_id for gpu_id in gpu_ids if gpu_id not in without])
        return free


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

    def fits(self, slot: Slot) -> bool:
        missing, wanted = slot.nodes, slot.gpus_per_node
        for free, nodes in self._shelves.get(slot.card, {}).items():
            if free >= wanted and (missing := missing - len(nodes)) <= 0:
                return True
        return False

    def take(self, slot: Slot) -> tuple[str, ...] | None:
        """GPUs of the nodes that have the fewest to spare, or None if the slot does not fit."""
        if not self.fits(slot):
            return None
        shelves, wanted = self._shelves[slot.card], slot.gpus_per_node
        chosen = [
            shelves[min(free for free, nodes in shelves.items() if nodes and free >= wanted)].pop()
            for _ in range(slot.nodes)
        ]
        for gpu_ids in chosen:
            self.shelve(slot.card, gpu_ids[wanted:])
        return tuple(gpu_id for gpu_ids in chosen for gpu_id in gpu_ids[:wanted])
