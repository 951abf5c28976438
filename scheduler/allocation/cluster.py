"""A snapshot's GPUs, grouped so that cards which are alike can be counted and handed out."""

from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from statistics import fmean

from scheduler.allocation.plan import Placement
from scheduler.allocation.snapshot import Gpu, Job, Snapshot


@dataclass(frozen=True, slots=True)
class Card:
    """A kind of GPU. One type can come with several sizes of memory."""

    gpu_type: str
    memory_gb: float | None

    @classmethod
    def of(cls, gpu: Gpu) -> "Card":
        return cls(gpu.gpu_type, gpu.memory_gb)


class Cluster:
    """Look-ups over one snapshot."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.gpus = {gpu.id: gpu for gpu in snapshot.gpus}
        self.gpus_by_card: dict[Card, dict[str, list[Gpu]]] = {}
        for gpu in snapshot.gpus:
            self.gpus_by_card.setdefault(Card.of(gpu), {}).setdefault(gpu.node, []).append(gpu)
        self.most_on_a_node = {
            card: max(map(len, nodes.values())) for card, nodes in self.gpus_by_card.items()
        }
        self.idle_power_w = {
            card: fmean(gpu.idle_power_w for gpu in self.gpus_of(card))
            for card in self.gpus_by_card
        }
        self.jobs_on = Counter(gpu_id for job in snapshot.running for gpu_id in job.gpu_ids)
        self._nodes = {node.name: node for node in snapshot.nodes}
        self._gpus_on_node = Counter(gpu.node for gpu in snapshot.gpus)

    def gpus_of(self, card: Card) -> list[Gpu]:
        return [gpu for gpus in self.gpus_by_card[card].values() for gpu in gpus]

    def is_free(self, gpu: Gpu) -> bool:
        return not gpu.unavailable and not self.jobs_on[gpu.id]

    def joinable_card(self, job: Job) -> Card | None:
        """The card of a running job that has one GPU to itself, if more may start there."""
        gpu = self.gpus.get(job.gpu_ids[0]) if len(job.gpu_ids) == 1 else None
        if gpu is None or gpu.unavailable or self.jobs_on[gpu.id] > 1:
            return None
        return Card.of(gpu)

    def placement(self, gpu_ids: tuple[str, ...]) -> Placement:
        """These GPUs of one node, with their proportional share of its cores and memory."""
        node = self._nodes[self.gpus[gpu_ids[0]].node]
        node_gpus = self._gpus_on_node[node.name]
        cpus = max(1, node.cpus * len(gpu_ids) // node_gpus)
        memory_gb = max(min(1.0, node.memory_gb), node.memory_gb * len(gpu_ids) / node_gpus)
        return Placement(node.name, gpu_ids, cpus, memory_gb)


class FreeGpus:
    """The free GPUs, handed out by best fit so that whole nodes stay free for large jobs."""

    def __init__(self, cluster: Cluster, without: Collection[str] = ()) -> None:
        # By card, then by how many are free on a node: each such node's free GPUs.
        self._shelves: dict[Card, dict[int, list[list[str]]]] = defaultdict(dict)
        for card, nodes in cluster.gpus_by_card.items():
            for gpus in reversed(nodes.values()):
                free = [gpu.id for gpu in gpus if cluster.is_free(gpu) and gpu.id not in without]
                self._shelve(card, free)

    def room_for(self, card: Card, gpus: int) -> int:
        """How many jobs of this many GPUs could start on the card."""
        return sum(free // gpus * len(nodes) for free, nodes in self._shelves[card].items())

    def take(self, card: Card, gpus: int) -> tuple[str, ...] | None:
        """GPUs of the node that has the fewest to spare, or None if no node has enough."""
        shelves = self._shelves[card]
        fitting = [free for free, nodes in shelves.items() if nodes and free >= gpus]
        if not fitting:
            return None
        gpu_ids = shelves[min(fitting)].pop()
        self._shelve(card, gpu_ids[gpus:])
        return tuple(gpu_ids[:gpus])

    def _shelve(self, card: Card, gpu_ids: list[str]) -> None:
        if gpu_ids:
            self._shelves[card].setdefault(len(gpu_ids), []).append(gpu_ids)
