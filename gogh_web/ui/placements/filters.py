"""Which GPUs the placements page shows. A user is found only through jobs that the viewer sees."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import partial

from django.db.models import Q, QuerySet
from django.http import QueryDict
from django.utils import timezone

from gogh_web.accounts.models import User
from gogh_web.cluster.gpu_groups import types_named
from gogh_web.cluster.models import Node
from gogh_web.jobs.models import Attempt, Job, Part
from gogh_web.ui.parts.listing import search_in
from gogh_web.ui.placements.status import GpuStatus, NodeStatus, Use
from gogh_web.ui.templatetags.labels import NO_GPU

STATES: dict[str, Callable[[GpuStatus], bool]] = {
    "busy": lambda status: status.is_busy,
    "shared": lambda status: len(status.jobs) > 1,
    "free": lambda status: status.use is Use.FREE,
    "unavailable": lambda status: status.use is Use.UNAVAILABLE,
    "limited": lambda status: status.gpu.is_limited,
}


@dataclass(frozen=True)
class GpuFilters:
    node: str
    gpu_type: str
    user: str
    state: str

    @classmethod
    def read(cls, query: QueryDict) -> "GpuFilters":
        names = ("node", "type", "user", "state")
        node, gpu_type, user, state = (search_in(query, name) for name in names)
        return cls(node, gpu_type, user, state if state in STATES else "")

    @property
    def are_set(self) -> bool:
        return any((self.node, self.gpu_type, self.user, self.state))

    def nodes_among(self, nodes: Sequence[Node]) -> list[Node]:
        """The node with exactly that name, or else all whose names contain it."""
        exact = [node for node in nodes if node.name == self.node]
        return exact or [node for node in nodes if self.node.lower() in node.name.lower()]

    def attempts(self, viewer: User, length: timedelta) -> QuerySet[Attempt] | None:
        """The chosen user's, in the period that ends now. None if no user is chosen."""
        if not self.user:
            return None
        jobs = Job.objects.visible_to(viewer).filter(user__username=self.user)
        recent = Q(ended_at=None) | Q(ended_at__gt=timezone.now() - length)
        return Attempt.objects.filter(recent, job__in=jobs)

    def narrow(
        self, nodes: Sequence[NodeStatus], attempts: QuerySet[Attempt] | None
    ) -> list[NodeStatus]:
        """With `attempts`, only the GPUs that those used, and the nodes on which they used none."""
        if attempts is not None:
            nodes = _used_by(attempts, nodes)
        if self.gpu_type == NO_GPU:
            return [status for status in nodes if status.has_no_gpu]
        if not (self.gpu_type or self.state):
            return list(nodes)
        matches = partial(self._matches, types_named(self.gpu_type) if self.gpu_type else [])
        narrowed = (NodeStatus(each.node, list(filter(matches, each.gpus))) for each in nodes)
        return [status for status in narrowed if status.gpus]

    def _matches(self, gpu_types: list[str], status: GpuStatus) -> bool:
        is_of_type = not gpu_types or status.gpu.gpu_type in gpu_types
        return is_of_type and (not self.state or STATES[self.state](status))


def _used_by(attempts: QuerySet[Attempt], nodes: Sequence[NodeStatus]) -> list[NodeStatus]:
    parts = Part.objects.filter(attempt__in=attempts).order_by()
    used: set[tuple[int, int | None]] = set(parts.values_list("node", "claims__gpu").distinct())
    narrowed = []
    for entry in nodes:
        if (entry.node.pk, None) in used:
            narrowed.append(entry)
        elif gpus := [status for status in entry.gpus if (entry.node.pk, status.gpu.pk) in used]:
            narrowed.append(NodeStatus(entry.node, gpus))
    return narrowed
