"""Reads the nodes and their GPUs for a snapshot."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from operator import attrgetter
from typing import Any

from django.db import DEFAULT_DB_ALIAS
from django.db.models import QuerySet

from gogh_common.protocol import VERSION_MISMATCH
from gogh_web.allocation import sleepers
from gogh_web.allocation.policy import SitePolicy
from gogh_web.allocation.reuse import Reused
from gogh_web.cluster.features import Place, place_of
from gogh_web.cluster.idle_power import IdlePower
from gogh_web.cluster.models import Gpu, Node
from gogh_web.infra import rows
from gogh_web.infra.mirror import Mirror
from scheduler.allocation.model import snapshot as core

_WANTED = {
    *("id", "node_id", "index", "gpu_type", "present", "problem", "drained", "resting_until"),
    *("rest_reason", "foreign_processes", "foreign_names", "foreign_memory_gb"),
    *("ignores_foreign_use", "is_exclusive", "nvlink_peers", "socket", "memory_total_gb"),
    *("power_w", "default_power_limit_w", "min_power_limit_w", "idle_power_w"),
}
# In the model's order, as `from_db` takes them.
_GPU_COLUMNS = [field.attname for field in Gpu._meta.concrete_fields if field.attname in _WANTED]


@dataclass(frozen=True, slots=True, eq=False)
class _Card:
    """One version of a GPU's row."""

    id: str
    gpu: Gpu
    place: Place


def _card(values: Sequence[Any]) -> _Card:
    gpu = Gpu.from_db(DEFAULT_DB_ALIAS, _GPU_COLUMNS, values)
    return _Card(str(gpu.pk), gpu, place_of(gpu))


_cards = Mirror(Gpu.objects.all, _GPU_COLUMNS, _card)


@rows.prepared
def _all_nodes() -> QuerySet[Node]:
    return Node.objects.order_by("pk")


class Machines:
    """`gpus` has every GPU by its id in the core, and `places` each kind of them on each node.

    The `silent` GPUs' nodes would not carry out a change.
    """

    def __init__(self, now: datetime) -> None:
        self._now = now
        cards = _cards.read().values()  # first, so that each one's node is among those read next
        self.nodes: dict[int, Node] = {node.pk: node for node in _all_nodes()}
        known = (card for card in cards if card.place.node_id in self.nodes)
        self._cards = sorted(known, key=attrgetter("gpu.node_id", "gpu.index"))
        self.gpus = {card.id: card.gpu for card in self._cards}
        self.places = list(dict.fromkeys(card.place for card in self._cards))
        attach: Any = Gpu.node.field.set_cached_value
        for gpu in self.gpus.values():
            attach(gpu, self.nodes[gpu.node_id])
        nodes = self.nodes.items()
        serving = {pk for pk, node in nodes if node.token_digest and not node.observes}
        self.in_service = {
            key: gpu for key, gpu in self.gpus.items() if gpu.present and gpu.node_id in serving
        }
        reporting = {pk for pk, node in nodes if node.is_reporting(now)}
        self.silent = {
            key
            for key, gpu in self.gpus.items()
            if gpu.node_id not in reporting or gpu.problem.startswith(VERSION_MISMATCH)
        }

    def as_core(
        self,
        pool_of: Mapping[Place, str],
        in_use: Collection[str],
        emptying: Collection[str],
        chosen: SitePolicy,
    ) -> tuple[tuple[core.Node, ...], tuple[core.Gpu, ...], dict[str, core.Sleeper]]:
        """Of the GPUs in service or `in_use`. Those `emptying` still have an ended attempt."""
        shown = [card for card in self._cards if card.id in self.in_service or card.id in in_use]
        gpus = [card.gpu for card in shown]
        counts, idle = Counter(gpu.node_id for gpu in gpus), IdlePower(gpus)
        nodes = [self.nodes[pk] for pk in counts]
        nodes += [n for pk, n in self.nodes.items() if n.is_in_service and pk not in counts]
        may_sleep = sleepers.read(nodes, gpus, idle, chosen, self._now)
        hosts = {
            node.pk: (
                may_sleep[node.name].saves_w / counts[node.pk] if node.name in may_sleep else 0.0,
                (node.name, node.unavailable, node.observes),
            )
            for node in nodes[: len(counts)]
        }
        linked = [card for card in shown if card.gpu.nvlink_peers]
        present = (card for card in (shown if linked else ()) if card.gpu.present)
        id_at = {(card.gpu.node_id, card.gpu.index): card.id for card in present}
        peers = {
            card: tuple([id_at.get((card.gpu.node_id, index)) for index in card.gpu.nvlink_peers])
            for card in linked
        }
        _gpu.trim(self.gpus)
        core_gpus = _gpu.each(
            (
                card.id,
                (
                    card,
                    card.id in in_use,
                    card.id in emptying,
                    pool_of[card.place],
                    peers.get(card, ()),
                    idle.of(card.gpu),
                    *hosts[card.place.node_id],
                    card.gpu.is_resting,
                ),
            )
            for card in shown
        )
        core_nodes = [self._node(node) for node in nodes]
        return _same_nodes.one(core_nodes), _same_gpus.one(core_gpus), may_sleep

    def _node(self, node: Node) -> core.Node:
        """Its GPUs carry its troubles for the jobs that use them."""
        is_resting = node.resting_until is not None and self._now < node.resting_until
        resting = "its node is resting, since launches keep failing on it" * is_resting
        out = "" if node.is_in_service else "its node runs no jobs"
        return core.Node(node.name, *node.whole, node.unavailable or node.problem or resting or out)


# With the same tuples, the allocator need not sort the hardware into classes again.
_same_nodes: Reused[tuple[core.Node, ...]] = Reused(tuple)
_same_gpus: Reused[tuple[core.Gpu, ...]] = Reused(tuple)


@Reused
def _gpu(
    card: _Card,
    in_use: bool,
    emptying: bool,
    pool: str,
    peers: tuple[str | None, ...],
    idle_power_w: float,
    host_w: float,
    *_circumstances: object,
) -> core.Gpu:
    """The `_circumstances` are all that `gpu` is asked here which is not in its own row."""
    gpu = card.gpu
    # What an ended attempt still draws counts against the cap like a stranger's work.
    works_for_others = not in_use and (emptying or gpu.foreign_processes > 0)
    return core.Gpu(
        id=card.id,
        node=gpu.node.name,
        gpu_type=gpu.gpu_type,
        memory_gb=gpu.usable_memory_gb,
        idle_power_w=idle_power_w,
        unavailable=gpu.unavailable or ("an earlier job is still stopping" if emptying else ""),
        default_limit_w=gpu.default_power_limit_w,
        min_limit_w=gpu.min_power_limit_w if gpu.takes_limits else None,
        foreign_power_w=max(0.0, (gpu.power_w or 0.0) - idle_power_w) if works_for_others else 0.0,
        pool=pool,
        is_exclusive=gpu.is_exclusive,
        nvlink_peers=frozenset(filter(None, peers)),
        socket=gpu.socket,
        desktop_gb=(gpu.memory_total_gb or 0.0) - (gpu.usable_memory_gb or 0.0),
        host_w=host_w,
    )
