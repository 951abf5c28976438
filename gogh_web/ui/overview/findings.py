"""Whether the cluster is healthy: what is wrong with its nodes, GPUs, workers and power."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from django.db.models import Exists, OuterRef, Q
from django.template.defaultfilters import pluralize
from django.urls import reverse

from gogh_web.cluster.models import Gpu, Node
from gogh_web.operations.node_admin import trouble_of
from gogh_web.tasks import lag
from gogh_web.ui.nodes.node_list import out_of_service, unreachable_jobs
from gogh_web.ui.templatetags.quantities import elapsed, power

MOST_NAMED = 3


@dataclass(frozen=True)
class Finding:
    """Something that an admin chose, such as a drain, is listed but is not a problem.

    `link` leads to a list that has what it counts, and may have more of a like kind.
    """

    is_problem: bool
    summary: str
    detail: str = ""
    link: str = ""


def findings(nodes: Sequence[Node], capped_w: float | None, cap_w: float | None) -> list[Finding]:
    """Problems first. `capped_w` is the draw of the GPUs that the cap covers."""
    found = [
        *(
            Finding(True, "Background tasks have stalled", stall.sentence)
            for stall in lag.stalled()
        ),
        *_of_nodes(nodes),
        *_of_jobs([node for node in nodes if node.lost_at]),
        *_of_gpus([node for node in nodes if node.status == "online"]),
    ]
    if cap_w and capped_w and capped_w > cap_w:
        detail = f"They draw {power(capped_w)}, and the cap is {power(cap_w)}."
        found.append(Finding(True, "The GPUs are over the power cap", detail))
    return sorted(found, key=lambda finding: not finding.is_problem)


def _of_nodes(nodes: Sequence[Node]) -> Iterator[Finding]:
    silent, drained, awaited, troubled = [], [], [], []
    for node in nodes:
        if node.status in ("new", "invited"):
            awaited.append(node.name)
        elif node.drained and node.status != "revoked":
            drained.append(f"{node.name} ({node.drained})")
        elif node.last_seen_at and node.status == "silent":
            silent.append(f"{node.name} (for {elapsed(node.last_seen_at)})")
        elif node.status == "online" and (trouble := trouble_of(node)):
            troubled.append(f"{node.name} ({trouble})")
    if failed := [f"{node.name} ({node.power_problem})" for node in nodes if node.power_problem]:
        yield _about(
            failed, "node", "unable to sleep or wake", _nodes("sleepless"), is_problem=True
        )
    if asleep := [node.name for node in nodes if node.status in ("asleep", "waking")]:
        yield _about(asleep, "node", "asleep or waking", _nodes("asleep"), is_problem=False)
    if troubled:
        yield _about(troubled, "node", "turning jobs away", _nodes("troubled"), is_problem=True)
    if silent:
        yield _about(silent, "node", "silent", _nodes("silent"), is_problem=True)
    if drained:
        yield _about(drained, "node", "drained", _nodes("drained"), is_problem=False)
    if awaited:
        yield _about(awaited, "node", "yet to report", _nodes("joining"), is_problem=False)


def _nodes(status: str) -> str:
    return reverse("nodes", query={"status": status})


def _of_jobs(lost: Sequence[Node]) -> Iterator[Finding]:
    """Everyone sees the findings, so these name nodes and no job."""
    by_node = unreachable_jobs() if lost else {}
    if count := len({job_id for job_ids in by_node.values() for job_id in job_ids}):
        names = ", ".join(node.name for node in lost if node.pk in by_node)
        summary = f"{count:,} job{pluralize(count, ' is,s are')} unreachable"
        detail = f"waiting for a report, or for an admin to declare the node down: {names}"
        yield Finding(True, summary, detail, _nodes("silent"))


def _of_gpus(online: Sequence[Node]) -> Iterator[Finding]:
    """GPUs on a silent or drained node are left out, because their node is listed."""
    nodes = {node.pk: node for node in online if not node.drained}
    successors = Gpu.objects.filter(present=True, node=OuterRef("node"), index=OuterRef("index"))
    missing = Q(present=False) & ~Exists(successors)
    names = defaultdict(list)
    for gpu in Gpu.objects.filter(missing | out_of_service() & Q(present=True), node__in=nodes):
        gpu.node = nodes[gpu.node_id]
        if gpu.drained:
            names["drained", False].append(f"{gpu} ({gpu.drained})")
        elif gpu.problem or gpu.is_resting or not gpu.present:
            names["out of service", True].append(f"{gpu} ({gpu.unavailable})")
        else:
            names["in use outside GOGH", False].append(
                f"{gpu} ({gpu.foreign_names})".removesuffix(" ()")
            )
    link = reverse("placements") + "?state=unavailable"
    for (state, is_problem), gpus in sorted(names.items()):
        yield _about(gpus, "GPU", state, link, is_problem)


def _about(names: Sequence[str], thing: str, state: str, link: str, is_problem: bool) -> Finding:
    count, more = len(names), len(names) - MOST_NAMED
    summary = f"{count:,} {thing}{pluralize(count, ' is,s are')} {state}"
    detail = ", ".join(names[:MOST_NAMED]) + (f" and {more:,} more" if more > 0 else "")
    return Finding(is_problem, summary, detail, link)
