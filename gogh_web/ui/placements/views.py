"""What each GPU is doing and what it did lately: as cards when they are few, else as a map."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.views.decorators.http import require_safe

from gogh_web.accounts.models import User
from gogh_web.allocation import policy
from gogh_web.cluster.models import Node
from gogh_web.ui.context import viewer_of
from gogh_web.ui.parts.listing import page_of
from gogh_web.ui.parts.occupants import usernames_seen_by
from gogh_web.ui.parts.palette import Palette
from gogh_web.ui.parts.periods import PERIODS
from gogh_web.ui.placements.filters import STATES, GpuFilters
from gogh_web.ui.placements.gpu_map import COLOURINGS, gpu_map
from gogh_web.ui.placements.occupancy import occupancy_figure
from gogh_web.ui.placements.status import GpuStatus, NodeStatus, add_shares, node_statuses
from gogh_web.ui.placements.timeline import timeline
from gogh_web.ui.templatetags.labels import NO_GPU

MOST_CARDS = 64
GPUS_PER_PAGE = 64


@require_safe
def page(request: HttpRequest) -> HttpResponse:
    viewer, palette = viewer_of(request), Palette.load()
    filters = GpuFilters.read(request.GET)
    period = PERIODS.get(request.GET.get("period", ""), PERIODS["1h"])
    every_node = list(Node.objects.current().order_by("name"))
    unfiltered = node_statuses(viewer, filters.nodes_among(every_node))
    attempts = filters.attempts(viewer, period.length)
    nodes = filters.narrow(unfiltered, attempts)
    statuses = [status for node in nodes for status in node.gpus]
    view = request.GET.get("view")
    context: dict[str, Any] = {
        "filters": filters,
        "choices": _choices(viewer, unfiltered, filters),
        "has_nodes": bool(every_node),
        "only_observes": bool(nodes) and all(entry.node.observes for entry in nodes),
        "gpu_count": len(statuses),
        "node_count": sum(bool(entry.gpus) for entry in nodes),
        "nodes_without_gpus": sum(entry.has_no_gpu for entry in nodes),
        "uses": Counter(status.use.value for status in statuses),
        "policy": policy.current(),
        "palette": palette,
        "periods": PERIODS,
        "period": period,
    }
    if statuses and (view == "map" or (view != "cards" and len(statuses) > MOST_CARDS)):
        colouring = request.GET.get("colour", "")
        colouring = colouring if colouring in COLOURINGS else "use"
        gpu_ids = [status.gpu.pk for status in statuses] if filters.are_set else None
        context |= {
            "map": gpu_map(nodes, colouring, palette),
            "colourings": COLOURINGS,
            "colouring": colouring,
            "occupancy": occupancy_figure(gpu_ids, period.length, palette, attempts),
        }
    else:
        context |= _cards(request, nodes)
        context["timeline"] = timeline(viewer, context["nodes"], period.length, attempts)
    return render(request, "placements/page.html", context)


def _cards(request: HttpRequest, nodes: Sequence[NodeStatus]) -> dict[str, Any]:
    # A node with no GPUs takes one place, with None for its GPU.
    places: list[tuple[Node, GpuStatus | None]] = []
    for entry in nodes:
        places += [(entry.node, status) for status in entry.gpus] or [(entry.node, None)]
    shown = page_of(request, places, GPUS_PER_PAGE)
    on_page = {node.pk: NodeStatus(node, []) for node, _ in shown}
    for node, status in shown:
        if status:
            on_page[node.pk].gpus.append(status)
    add_shares(viewer_of(request), list(on_page.values()))
    return {"page": shown, "nodes": list(on_page.values())}


def _choices(
    viewer: User, nodes: Sequence[NodeStatus], filters: GpuFilters
) -> dict[str, list[str]]:
    types = {status.gpu.gpu_type for node in nodes for status in node.gpus}
    lacking = [NO_GPU] * any(node.has_no_gpu for node in nodes)
    return {
        "types": sorted({*types, *lacking, filters.gpu_type} - {""}),
        "users": sorted({*usernames_seen_by(viewer), filters.user} - {""}, key=str.lower),
        "states": list(STATES),
    }
