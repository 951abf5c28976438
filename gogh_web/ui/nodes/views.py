"""The page of nodes: what is in service and why not, whose jobs each runs, and admins' controls."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from django import forms
from django.db.models import Prefetch, Q
from django.http import HttpRequest, HttpResponse
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_http_methods

from gogh_web.accounts.models import User
from gogh_web.accounts.secrets import digest_of
from gogh_web.allocation import policy
from gogh_web.cluster import access, sleep, wording
from gogh_web.cluster.models import Gpu, Node
from gogh_web.infra.client_file import site_url
from gogh_web.jobs.models import HELD_SEAT, GpuClaim, Part
from gogh_web.operations import invitations, node_admin, node_sleep
from gogh_web.ui.context import admin_of, viewer_of
from gogh_web.ui.nodes import node_list
from gogh_web.ui.parts.forms import done
from gogh_web.ui.parts.listing import page_of, search_of
from gogh_web.ui.parts.occupants import Occupant, occupants
from gogh_web.ui.parts.shown_once import redirect_showing, render_showing
from gogh_web.ui.templatetags.quantities import clock
from scheduler.errors import InputError

NODES_PER_PAGE = 64
MOST_SHOWN_WHOLE = 8
ACTIONS = (
    "drain",
    "down",
    "resume",
    "ignore",
    "heed",
    "allow",
    "disallow",
    "invite",
    "uninvite",
    "wake",
    "keep-awake",
    "let-sleep",
)


class NodeAction(forms.Form):
    """What any of the page's forms sends. `drains` are the node's, as the page showed them."""

    action = forms.ChoiceField(choices=[(name, name) for name in ACTIONS])
    node = forms.CharField()
    gpu = forms.IntegerField(required=False)
    reason = forms.CharField(required=False)
    drains = forms.CharField(required=False)
    users = forms.CharField(required=False)
    everyone = forms.BooleanField(required=False)
    observe = forms.BooleanField(required=False)
    replace = forms.BooleanField(required=False)


@dataclass(frozen=True)
class NodeEntry:
    """`viewer_access` says whether the viewer's jobs may run there, and as whom."""

    node: Node
    gpus: list[tuple[Gpu, list[Occupant]]]
    jobs_without_gpus: list[Occupant]
    jobs: int
    partitions: list[str]
    features: list[str]
    drain_state: str
    access: str
    viewer_access: str

    @property
    def is_resting(self) -> bool:
        return node_admin.is_resting(self.node) or any(gpu.is_resting for gpu, _ in self.gpus)

    @property
    def drains(self) -> str:
        return _drains(self.node, [gpu for gpu, _ in self.gpus])

    @property
    def trouble(self) -> str:
        return node_admin.trouble_of(self.node)

    @property
    def kept_awake_by(self) -> str:
        return sleep.kept_awake_by(self.node, [gpu for gpu, _ in self.gpus])


@never_cache
@require_http_methods(["GET", "HEAD", "POST"])
def page(request: HttpRequest) -> HttpResponse:
    viewer = viewer_of(request)
    context: dict[str, Any] = {}
    if request.method == "POST":
        admin = admin_of(request)
        try:
            asked = _asked(request)
            if asked["action"] != "invite":
                return done(request, _act(admin, asked), request.get_full_path())
            return _invite(request, admin, asked)
        except InputError as error:
            context["refusal"] = str(error)
    context.update(_listed(request, viewer))
    return render_showing(request, "nodes/page.html", context, 400 if "refusal" in context else 200)


def _invite(request: HttpRequest, admin: User, asked: dict[str, Any]) -> HttpResponse:
    invitation = invitations.issue(
        admin, asked["node"], site_url(), observe=asked["observe"], replace=asked["replace"]
    )
    shown = {**asdict(invitation), "expires_at": clock(invitation.expires_at)}
    return redirect_showing(request, request.path, invitation=shown)


def _listed(request: HttpRequest, viewer: User) -> dict[str, Any]:
    """A few nodes are shown whole, and many as a table that leads to each."""
    every, search, name = node_list.lines(), search_of(request), search_of(request, "node")
    asked = request.GET.get("status", "")
    status = asked if asked in node_list.CONDITIONS else ""
    partition = search_of(request, "partition")
    found = node_list.matching(every, search)
    found = [line for line in found if not partition or partition in line.partitions]
    lines = node_list.having(found, status)
    if name:
        lines = [line for line in every if line.node.name == name]
    has_retired = any(line.node.retired_at for line in every)
    whole = [line.node.pk for line in lines] if len(lines) <= MOST_SHOWN_WHOLE else []
    nodes = Node.objects.filter(pk__in=whole).order_by("name").select_related("first_admin")
    nodes = nodes.prefetch_related("allowed_users", Prefetch("gpus", Gpu.objects.order_by("index")))
    return {
        "page": page_of(request, lines, NODES_PER_PAGE),
        "entries": _entries(viewer, list(nodes), lines) if whole else [],
        "is_searchable": len(every) > MOST_SHOWN_WHOLE or search or status or has_retired,
        "policy": policy.current(),
        "search": search,
        "status": status,
        "named": name,
        "partition": partition,
        "tabs": node_list.tabs(found, status),
    }


def _asked(request: HttpRequest) -> dict[str, Any]:
    form = NodeAction(request.POST)
    if not form.is_valid():
        field, causes = next(iter(form.errors.items()))
        raise InputError(f"{field}: {causes[0]}".rstrip("."))
    return form.cleaned_data


def _act(admin: User, asked: dict[str, Any]) -> str:
    node, index = node_admin.node_named(asked["node"]), asked["gpu"]
    subject = node.name if index is None else f"GPU {index} of {node}"
    if asked["drains"] not in ("", _drains(node, node.gpus.all())):
        raise InputError(f"someone drained or resumed {node} while the page was open")
    if asked["action"] == "uninvite":
        return invitations.withdraw(admin, node)
    if asked["action"] == "drain":
        node_admin.drain(admin, node, asked["reason"], index)
        return f"Nothing new will start on {subject}."
    if asked["action"] == "down":
        return wording.down_sentence(node, node_admin.declare_down(admin, node, asked["reason"]))
    if asked["action"] == "resume":
        node_admin.resume(admin, node, index)
        return f"You have resumed {subject}."
    if asked["action"] in ("ignore", "heed"):
        return node_admin.ignore_foreign_use(admin, node, index, asked["action"] == "ignore")
    if asked["action"] in ("keep-awake", "let-sleep"):
        return node_sleep.keep_awake(admin, node, asked["action"] == "keep-awake")
    if asked["action"] == "wake":
        return node_sleep.wake(admin, node)
    change = node_admin.allow if asked["action"] == "allow" else node_admin.disallow
    change(admin, node, asked["users"].replace(",", " ").split(), asked["everyone"])
    return f"{node}: {wording.access_sentence(node, for_admin=True)}"


def _drains(node: Node, gpus: Iterable[Gpu]) -> str:
    reasons = sorted((gpu.pk, gpu.drained) for gpu in gpus if gpu.drained)
    return digest_of(repr((node.drained, reasons)))


def _entries(
    viewer: User, nodes: Sequence[Node], lines: Sequence[node_list.NodeLine]
) -> list[NodeEntry]:
    claims = GpuClaim.objects.filter(HELD_SEAT, gpu__node__in=nodes)
    online = [node for node in nodes if node.status == "online"]
    claims = claims.filter(Q(part__attempt__ended_at=None) | Q(gpu__node__in=online))
    seats: list[tuple[int, int | None, int]]
    seats = list(claims.values_list("gpu__node", "gpu", "part__attempt__job"))
    parts = Part.objects.filter(node__in=nodes, ended_at=None, attempt__gpu_type="")
    parts = parts.filter(Q(attempt__ended_at=None) | Q(node__in=online)).order_by("pk")
    seats += [(node_id, None, job) for node_id, job in parts.values_list("node", "attempt__job")]
    known = occupants(viewer, (job_id for _, _, job_id in seats))
    jobs_on_gpu, jobs = defaultdict(list), defaultdict(set)
    for node_id, gpu_id, job_id in seats:
        jobs_on_gpu[node_id, gpu_id].append(known[job_id])
        jobs[node_id].add(job_id)
    line_of = {line.node.pk: line for line in lines}
    open_ids = set(access.nodes_open_to(viewer).values_list("pk", flat=True))
    return [
        NodeEntry(
            node,
            gpus=[(gpu, jobs_on_gpu[node.pk, gpu.pk]) for gpu in node.gpus.all()],
            jobs_without_gpus=jobs_on_gpu[node.pk, None],
            partitions=line_of[node.pk].partitions,
            features=line_of[node.pk].features,
            jobs=len(jobs[node.pk]),
            drain_state=wording.drain_state(len(jobs[node.pk])) if node.drained else "",
            access=wording.access_sentence(node, for_admin=viewer.is_superuser),
            viewer_access=_viewer_access(viewer, node, is_open=node.pk in open_ids),
        )
        for node in nodes
    ]


def _viewer_access(viewer: User, node: Node, *, is_open: bool) -> str:
    if node.observes or node.last_seen_at is None:
        return ""
    if not is_open:
        lacks = "maps you to a Unix account" if node.switches_users else "allows you"
        return f"Your jobs cannot run here until an admin {lacks}."
    if node.switches_users and node.first_admin_id != viewer.pk:
        return f"Your jobs run as {viewer.unix_name}."
    return "Your jobs may run here."
