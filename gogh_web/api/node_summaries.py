"""A light list of all nodes, for callers such as `sinfo`."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from django.db.models import Sum
from drf_spectacular.utils import extend_schema
from rest_framework.decorators import api_view
from rest_framework.request import Request
from rest_framework.response import Response

from gogh_web.api.records import serializer_for
from gogh_web.cluster import gpu_health
from gogh_web.cluster.membership import Membership
from gogh_web.cluster.models import Gpu, Node
from gogh_web.infra.id_lists import written_out
from gogh_web.jobs.models import HELD_SEAT, GpuClaim, Part


@dataclass(frozen=True)
class GpuSummary:
    """A job has it if it is `held`. `unavailable` says why no job may start on it, if none may."""

    index: int
    gpu_type: str
    held: bool
    unavailable: str


@dataclass(frozen=True)
class NodeSummary:
    """The `given_` figures are the sums of its jobs' shares. The rest is as in `nodes/`."""

    name: str
    hostname: str
    address: str
    status: str
    drained: str
    observes: bool
    cpus: int
    memory_gb: float
    empty: bool
    given_cpus: int
    given_memory_gb: float
    features: list[str]
    partitions: list[str]
    gpus: list[GpuSummary]


@dataclass(frozen=True)
class NodeSummaries:
    """By name."""

    results: list[NodeSummary]


_OWN = ("name", "hostname", "address", "status", "drained", "observes", "cpus", "memory_gb")


@extend_schema(responses=serializer_for(NodeSummaries))
@api_view(["GET"])
def summaries(request: Request) -> Response:
    """Every node that is not retired, in brief and with no readings."""
    nodes, membership = list(Node.objects.current().order_by("name")), Membership()
    live = Part.objects.filter(ended_at=None).order_by().values_list("node")
    given = {pk: sums for pk, *sums in live.annotate(Sum("cpus"), Sum("memory_gb"))}
    gpus, results = _gpus(nodes), []
    for node in nodes:
        cpus, memory_gb = given.get(node.pk, (0, 0.0))
        summary = {
            "empty": node.pk not in given,
            "given_cpus": cpus,
            "given_memory_gb": memory_gb,
            "features": membership.features.of_node(node.pk),
            "partitions": membership.partitions_of(node.pk),
            "gpus": gpus[node.pk],
        }
        results.append({name: getattr(node, name) for name in _OWN} | summary)
    return Response({"results": results})


def _gpus(nodes: list[Node]) -> dict[int, list[dict[str, Any]]]:
    held = set(GpuClaim.objects.filter(HELD_SEAT).values_list("gpu", flat=True))
    causes, by_node = gpu_health.Causes(nodes), defaultdict(list)
    present = Gpu.objects.filter(present=True, node__in=written_out(node.pk for node in nodes))
    for row in present.values_list("pk", "node", "index", "gpu_type", *gpu_health.COLUMNS):
        pk, node_id, index, gpu_type = row[:4]
        cause = causes.of(node_id, row[4:])
        by_node[node_id].append(
            {"index": index, "gpu_type": gpu_type, "held": pk in held, "unavailable": cause}
        )
    return by_node
