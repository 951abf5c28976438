"""A snapshot's GPUs, grouped so that cards which are alike can be counted."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from functools import reduce
from statistics import fmean
from typing import NamedTuple

from scheduler.allocation.model.snapshot import Gpu, Node
from scheduler.hosts.shares import Share, proportional

LIMIT_STEP_W = 25
MAX_LIMITS = 8
# Down to this share of the default, a limit costs most jobs a few percent of their speed.
MILD_SHARE = 2 / 3


class Card(NamedTuple):
    """A kind of GPU. `limits_w` are the power limits that it may be given, below its default."""

    gpu_type: str
    memory_gb: float | None
    idle_power_w: float
    default_limit_w: float | None
    limits_w: tuple[float, ...]
    pool: str = ""

    def is_mild(self, limit_w: float | None) -> bool:
        return limit_w is None or limit_w >= MILD_SHARE * (self.default_limit_w or 0.0)


class Slot(NamedTuple):
    """Where a job can run: so many GPUs of one card, in equal parts on so many nodes."""

    card: Card
    gpus: int = 1
    nodes: int = 1

    @property
    def gpus_per_node(self) -> int:
        return self.gpus // self.nodes


class Host(NamedTuple):
    """A kind of node: all that it has to share out, and its number of GPUs."""

    share: Share
    gpus: int

    def fair(self, gpus: int) -> Share:
        return proportional(self.share, gpus, self.gpus)


class Hardware:
    """What the cluster has, whoever is using it. Equal `shape`s offer jobs the same slots."""

    def __init__(self, gpus: Sequence[Gpu], nodes: Sequence[Node]) -> None:
        self.gpus = {gpu.id: gpu for gpu in gpus}
        alike: dict[object, list[Gpu]] = defaultdict(list)
        for gpu in gpus:
            limits_w = gpu.min_limit_w, gpu.default_limit_w
            alike[gpu.gpu_type, gpu.memory_gb, limits_w, gpu.pool].append(gpu)
        self.card_of: dict[str, Card] = {}
        self.gpus_by_card: dict[Card, dict[str, list[Gpu]]] = {}
        for members in alike.values():
            card = _card(members)
            by_node = self.gpus_by_card.setdefault(card, {})
            for gpu in members:
                self.card_of[gpu.id] = card
                by_node.setdefault(gpu.node, []).append(gpu)
        self._node_sizes = {
            card: tuple(sorted(map(len, by_node.values()), reverse=True))
            for card, by_node in self.gpus_by_card.items()
        }
        self.gpu_ids_on: dict[str, list[str]] = {node.name: [] for node in nodes}
        for gpu in gpus:
            self.gpu_ids_on[gpu.node].append(gpu.id)
        self.hosts = {
            node.name: Host(
                Share(node.cpus, node.memory_gb, node.storage_mb_s), len(self.gpu_ids_on[node.name])
            )
            for node in nodes
        }
        self.hosts_of = {
            card: frozenset(self.hosts[node] for node in by_node)
            for card, by_node in self.gpus_by_card.items()
        }
        self._most_memory_gb: dict[Slot, float] = {}
        self._leanest: dict[tuple[Card, int], tuple[Share, Share]] = {}
        self.shape: Hashable = tuple(self._node_sizes.items()), tuple(self.hosts_of.values())
        self.unavailable_ids = frozenset(gpu.id for gpu in gpus if gpu.unavailable)
        self.available_types = frozenset(gpu.gpu_type for gpu in gpus if not gpu.unavailable)
        self.unavailability = {card: Counter[str]() for card in self.gpus_by_card}
        for gpu in gpus:
            if gpu.unavailable:
                self.unavailability[self.card_of[gpu.id]][gpu.unavailable.rstrip(".")] += 1
        self._available_sizes = {
            card: sorted(
                (sum(not gpu.unavailable for gpu in own) for own in nodes.values()), reverse=True
            )
            for card, nodes in self.gpus_by_card.items()
        }

    def slots(self, card: Card, gpus: int, max_nodes: int) -> list[Slot]:
        """Every way in which the card's nodes could hold so many GPUs, tightest first."""
        sizes = self._node_sizes[card]
        return [
            Slot(card, gpus, nodes)
            for nodes in range(1, min(max_nodes, gpus, len(sizes)) + 1)
            if gpus % nodes == 0 and sizes[nodes - 1] >= gpus // nodes
        ]

    def is_available(self, slot: Slot) -> bool:
        """Whether one of `slots` could be had once the running jobs have ended."""
        return self._available_sizes[slot.card][slot.nodes - 1] >= slot.gpus_per_node

    def slot_of(self, gpu_ids: Sequence[str]) -> Slot | None:
        """None if a GPU is no longer in the cluster."""
        if len(gpu_ids) == 1:
            card = self.card_of.get(gpu_ids[0])
            return Slot(card) if card else None
        if not all(gpu_id in self.gpus for gpu_id in gpu_ids):
            return None
        nodes = {self.gpus[gpu_id].node for gpu_id in gpu_ids}
        return Slot(self.card_of[gpu_ids[0]], len(gpu_ids), len(nodes))

    def by_node(self, gpu_ids: tuple[str, ...]) -> list[tuple[str, tuple[str, ...]]]:
        if len(gpu_ids) == 1:
            return [(self.gpus[gpu_ids[0]].node, gpu_ids)]
        by_node: dict[str, list[str]] = {}
        for gpu_id in gpu_ids:
            by_node.setdefault(self.gpus[gpu_id].node, []).append(gpu_id)
        return [(node, tuple(own)) for node, own in by_node.items()]

    def leanest_share(self, card: Card, gpus: int) -> Share:
        """So many GPUs' share on any of the card's nodes is at least this."""
        return self._extremes(card, gpus)[0]

    def largest_host(self, card: Card) -> Share:
        """None of the card's nodes has more than this."""
        return self._extremes(card, 1)[1]

    def most_memory_gb(self, slot: Slot) -> float:
        """The most that each node of one of `slots` could have."""
        if slot not in self._most_memory_gb:
            nodes = self.gpus_by_card[slot.card].items()
            large = (self.hosts[name] for name, gpus in nodes if len(gpus) >= slot.gpus_per_node)
            self._most_memory_gb[slot] = sorted(host.share.memory_gb for host in large)[-slot.nodes]
        return self._most_memory_gb[slot]

    def _extremes(self, card: Card, gpus: int) -> tuple[Share, Share]:
        if (found := self._leanest.get((card, gpus))) is None:
            hosts = self.hosts_of[card]
            shares = [host.fair(gpus) for host in hosts]
            storage_mb_s = min(filter(None, (share.storage_mb_s for share in shares)), default=0.0)
            leanest = reduce(Share.at_most, shares)._replace(storage_mb_s=storage_mb_s)
            largest = reduce(Share.at_least, (host.share for host in hosts))
            found = self._leanest[card, gpus] = leanest, largest
        return found


def _card(gpus: Sequence[Gpu]) -> Card:
    gpu = gpus[0]
    idle_power_w = float(round(fmean(each.idle_power_w for each in gpus)))
    return Card(
        gpu.gpu_type, gpu.memory_gb, idle_power_w, gpu.default_limit_w, _limits_w(gpu), gpu.pool
    )


def _limits_w(gpu: Gpu) -> tuple[float, ...]:
    """A few round figures, so that measurements gather on them."""
    if gpu.min_limit_w is None or gpu.default_limit_w is None:
        return ()
    steps = math.ceil((gpu.default_limit_w - gpu.min_limit_w) / (LIMIT_STEP_W * MAX_LIMITS))
    lowest_w = math.ceil(gpu.min_limit_w / LIMIT_STEP_W) * LIMIT_STEP_W
    levels = range(lowest_w, math.ceil(gpu.default_limit_w), LIMIT_STEP_W * max(1, steps))
    return tuple(float(level) for level in levels if level > 0)
