"""Finds nodes by name and condition, and sums each up in a line."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from django.db.models import Count, Q
from django.utils import timezone

from gogh_web.cluster.membership import Membership
from gogh_web.cluster.models import Gpu, Node
from gogh_web.jobs.models import HELD_SEAT, GpuClaim, Part
from gogh_web.operations.node_admin import trouble_of


@dataclass(frozen=True)
class NodeLine:
    """One row of the table of nodes. `unreachable` counts jobs."""

    node: Node
    status: str
    gpu_counts: dict[str, int]
    busy: int
    gpus_out: int
    unreachable: int
    partitions: list[str]
    features: list[str]

    @property
    def gpus(self) -> int:
        return sum(self.gpu_counts.values())

    @property
    def trouble(self) -> str:
        return trouble_of(self.node)


class Condition(NamedTuple):
    label: str
    holds: Callable[[NodeLine], bool]


CONDITIONS = {
    "": Condition("All", lambda line: True),
    "online": Condition("Online", lambda line: line.status == "online"),
    "asleep": Condition("Asleep or waking", lambda line: line.status in ("asleep", "waking")),
    "sleepless": Condition("Unable to sleep or wake", lambda line: bool(line.node.power_problem)),
    "silent": Condition("Silent", lambda line: line.status == "silent"),
    "drained": Condition("Drained", lambda line: bool(line.node.drained)),
    "troubled": Condition(
        "With a fault or a GPU out", lambda line: bool(line.gpus_out or line.trouble)
    ),
    "joining": Condition("Joining", lambda line: line.status in ("invited", "new")),
    "revoked": Condition("Revoked", lambda line: line.status == "revoked"),
    "retired": Condition("Retired", lambda line: True),
}


def out_of_service() -> Q:
    """Selects the GPUs that take no jobs for a reason of their own, and not of their node's."""
    used_outside = Q(foreign_processes__gt=0, ignores_foreign_use=False, node__observes=False)
    return ~Q(drained="", problem="") | Q(resting_until__gt=timezone.now()) | used_outside


def lines() -> list[NodeLine]:
    """Every node, by name."""
    present = Gpu.objects.filter(present=True).order_by("gpu_type").values_list("node", "gpu_type")
    gpu_counts: dict[int, dict[str, int]] = defaultdict(dict)
    gpus_out: Counter[int] = Counter()
    for node_id, gpu_type, count, out in present.annotate(
        count=Count("pk"), out=Count("pk", filter=out_of_service())
    ):
        gpu_counts[node_id][gpu_type] = count
        gpus_out[node_id] += out
    held = GpuClaim.objects.filter(HELD_SEAT).order_by().values_list("gpu__node")
    busy = dict(held.annotate(count=Count("gpu", distinct=True)))
    unreachable, membership = unreachable_jobs(), Membership()
    return [
        NodeLine(
            node,
            node.status,
            gpu_counts[node.pk],
            busy.get(node.pk, 0),
            gpus_out[node.pk],
            len(unreachable[node.pk]),
            membership.partitions_of(node.pk),
            membership.features.of_node(node.pk),
        )
        for node in Node.objects.order_by("name")
    ]


def unreachable_jobs() -> defaultdict[int, list[int]]:
    """The ids of the jobs on each lost node, by the node's id."""
    parts = Part.objects.filter(ended_at=None, node__lost_at__isnull=False, attempt__ended_at=None)
    by_node = defaultdict(list)
    for node_id, job_id in parts.values_list("node", "attempt__job"):
        by_node[node_id].append(job_id)
    return by_node


def matching(every: Sequence[NodeLine], search: str) -> list[NodeLine]:
    """The nodes that have the text in their names or GPU types, or as a feature."""
    word = search.lower()
    return [
        line
        for line in every
        if word in line.features
        or any(
            word in name.lower() for name in (line.node.name, line.node.hostname, *line.gpu_counts)
        )
    ]


def having(found: Sequence[NodeLine], key: str) -> list[NodeLine]:
    """A retired node is in no other condition."""
    listed = (line for line in found if (line.status == "retired") == (key == "retired"))
    return list(filter(CONDITIONS[key].holds, listed))


def tabs(found: Sequence[NodeLine], chosen: str) -> list[tuple[str, str, int]]:
    """The key, label and count of each condition that some node is in."""
    counted = [(key, each.label, len(having(found, key))) for key, each in CONDITIONS.items()]
    return [(key, label, count) for key, label, count in counted if count or key in ("", chosen)]
