"""Places the jobs with no GPU, on what the GPU jobs leave.

The rest of a round does not see them, so no GPU job waits longer or gets a smaller share for their
sake. On a node with GPUs they only borrow cores, which the node takes back when a GPU job starts.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache

from scheduler.allocation.common.wording import host_share, waking
from scheduler.allocation.model.plan import CpuStart, Placement, Plan, QueueOrder, Wait
from scheduler.allocation.model.snapshot import CpuJob, Node, PowerState
from scheduler.allocation.placement.draft import Draft
from scheduler.allocation.queue.fair_share import by_use
from scheduler.eligibility import PART_WITHOUT_GPUS, room_without_gpus
from scheduler.hosts.shares import Share
from scheduler.time_limits import Slowdown

# What is taken to be left to jobs that overlap with GPU jobs on all of their cores.
_MOST_SLOWDOWN = 10.0


@dataclass(slots=True, eq=False)
class _Host:
    """GPU jobs have `gpu_cpus` and need `gpu_memory_gb`. The other figures are the CPU jobs'."""

    node: Node
    has_gpus: bool
    room: Share
    state: PowerState
    gpu_cpus: int = 0
    gpu_memory_gb: float = 0.0
    cpus: int = 0
    memory_gb: float = 0.0
    is_closed: bool = False

    @property
    def idle_cpus(self) -> int:
        return self.node.cpus - self.gpu_cpus - self.cpus

    def could_hold(self, job: CpuJob) -> bool:
        if job.whole_nodes and self.has_gpus:
            return False
        return job.cpus <= self.room.cpus and (job.memory_gb or 0.0) <= self.room.memory_gb + 1e-6

    def is_open_to(self, job: CpuJob) -> bool:
        """Whether or not its cores are idle."""
        if self.is_closed or (job.whole_nodes and self.cpus) or not self.could_hold(job):
            return False
        left_gb = min(self.room.memory_gb, self.node.memory_gb - self.gpu_memory_gb)
        return self._need_gb(job) <= max(0.0, left_gb - self.memory_gb) + 1e-6

    def has_idle_cores_for(self, job: CpuJob) -> bool:
        return job.cpus <= self.idle_cpus

    def stays_small_with(self, job: CpuJob) -> bool:
        return not self.cpus or self.cpus + job.cpus <= PART_WITHOUT_GPUS * self.node.cpus

    def add(self, job: CpuJob) -> Placement:
        cpus = self.node.cpus if job.whole_nodes else job.cpus
        self.cpus, self.memory_gb = self.cpus + cpus, self.memory_gb + self._need_gb(job)
        self.is_closed |= job.whole_nodes
        usual_gb = self.room.memory_gb * cpus / max(1, self.node.cpus)
        return Placement(
            self.node.name, (), cpus, job.memory_gb or max(usual_gb, self._need_gb(job))
        )

    def _need_gb(self, job: CpuJob) -> float:
        return job.memory_gb or min(job.held_memory_gb, self.room.memory_gb)


# The places for a job, best first. In the last it may overlap with GPU jobs, so it cannot starve.
_PREFERENCES: tuple[Callable[[_Host, CpuJob], bool], ...] = (
    _Host.has_idle_cores_for,  # a node with no GPU
    lambda host, job: host.has_idle_cores_for(job) and host.stays_small_with(job),
    _Host.has_idle_cores_for,
    _Host.has_idle_cores_for,  # a node that is not awake
    _Host.stays_small_with,
)


def place_cpu_jobs(plan: Plan, draft: Draft) -> Plan:
    """Walks their queue. The first job that finds no room closes nodes to the jobs behind it.

    The plan's `wakes` are then all the nodes of the jobs that wait for a wake-up.
    """
    snapshot = draft.context.snapshot
    if not snapshot.cpu_jobs:
        return plan
    hosts = _hosts(draft)
    # Nodes without GPUs are filled one by one, and the others are used where most cores are idle.
    in_order = sorted(hosts.values(), key=lambda h: -h.idle_cpus if h.has_gpus else h.idle_cpus)
    span_of = cache(lambda names: _Span([h for h in in_order if not names or h.node.name in names]))
    searches: dict[object, _Search] = {}
    starts, waits, reserved, awaited = [], [], set[_Host](), set[str]()
    nodes_of = {job: job.nodes for job in snapshot.cpu_jobs if job.nodes}
    for job in _queue(draft):
        if job.not_before_s > snapshot.now_s:
            waits.append(Wait(job.id, "Backing off: it pauses between one attempt and the next."))
            continue
        key = (
            job.cpus,
            job.memory_gb,
            job.held_memory_gb,
            job.node_count,
            job.whole_nodes,
            job.spans,
        )
        if (search := searches.get(key)) is None:
            spans = [None] if job.spans is None else filter(None, job.spans)
            search = searches[key] = _Search(job, [span_of(names) for names in spans])
        if chosen := search.next_hosts():
            placements = tuple(host.add(job) for host in chosen)
            if unready := [host.node.name for host in chosen if host.state]:
                waits.append(Wait(job.id, waking(unready)))
                awaited.update(host.node.name for host in chosen)
                continue
            starts.append(CpuStart(job.id, placements, *_reasons(chosen, placements[0])))
            nodes_of[job] = tuple(host.node.name for host in chosen)
        else:
            waits.append(Wait(job.id, search.give_up(reserved)))
    slowdowns = {
        job.id: Slowdown(setting=max(_slowdown(hosts.get(name)) for name in names))
        for job, names in nodes_of.items()
        if job.has_time_limit
    }
    return replace(
        plan,
        cpu_starts=tuple(starts),
        waits=(*plan.waits, *waits),
        wakes=frozenset(awaited),
        slowdowns={**plan.slowdowns, **slowdowns},
    )


def _hosts(draft: Draft) -> dict[str, _Host]:
    """As the draft leaves them. One that a job has, or is to have, to itself is closed."""
    context, gpu_ids_on = draft.context, draft.context.hardware.gpu_ids_on
    hosts = {}
    for node in context.snapshot.nodes:
        has_gpus = bool(gpu_ids_on[node.name])
        room = room_without_gpus(Share(node.cpus, node.memory_gb), has_gpus)
        sleeper = context.snapshot.sleepers.get(node.name)
        state = sleeper.state if sleeper else PowerState.AWAKE
        hosts[node.name] = _Host(node, has_gpus, room, state, is_closed=bool(node.unavailable))
    for job, parts in draft.shares.items():
        for part, share in parts:
            host = hosts[part.node]
            host.gpu_cpus += share.cpus
            host.gpu_memory_gb += job.memory_gb or job.held_memory_gb
            host.is_closed |= job.whole_nodes
    for reservation in draft.reservations:
        for name in reservation.nodes if reservation.job.whole_nodes else ():
            hosts[name].is_closed = True
    for start in draft.waking:
        for name, _ in context.hardware.by_node(start.gpu_ids):
            hosts[name].is_closed |= start.jobs[0].whole_nodes
    for cpu_job in context.snapshot.cpu_jobs:
        for name in filter(hosts.__contains__, cpu_job.nodes):
            hosts[name].add(cpu_job)
    return hosts


def _queue(draft: Draft) -> Sequence[CpuJob]:
    snapshot, policy = draft.context.snapshot, draft.context.policy
    queue = sorted((job for job in snapshot.cpu_jobs if not job.nodes), key=lambda j: -j.priority)
    return by_use(queue, snapshot, policy) if policy.order == QueueOrder.FAIR else queue


class _Span:
    """Some of the nodes, with those that each of the preferences could find at all."""

    def __init__(self, hosts: Sequence[_Host]) -> None:
        self.hosts = hosts
        awake = [host for host in hosts if not host.state]
        unready = sorted((h for h in hosts if h.state), key=lambda h: (h.state, h.has_gpus))
        with_gpus = [host for host in awake if host.has_gpus and not host.is_closed]
        idle = [host for host in with_gpus if host.idle_cpus > 0]
        without_gpus = [host for host in awake if not host.has_gpus]
        self.by_preference = without_gpus, idle, idle, unready, with_gpus


class _Search:
    """For jobs with the same needs. Nodes only fill up in a round, so none is looked at twice."""

    def __init__(self, job: CpuJob, spans: Sequence[_Span]) -> None:
        self._job, self._spans = job, spans
        self._passed: dict[tuple[int, _Span], int] = defaultdict(int)
        self._why_none = ""

    def next_hosts(self) -> list[_Host]:
        found: dict[_Span, dict[_Host, None]] = {span: {} for span in self._spans}
        for preference in range(0 if self._why_none else len(_PREFERENCES)):
            for span, chosen in found.items():
                for host in self._fitting(preference, span):
                    chosen[host] = None
                    if len(chosen) == self._job.node_count:
                        return list(chosen)
        return []

    def give_up(self, reserved: set[_Host]) -> str:
        """Says why they wait, and keeps the emptiest nodes for the first unless others do."""
        if self._why_none:
            return self._why_none
        count = self._job.node_count
        large = [
            [host for host in span.hosts if host.could_hold(self._job)] for span in self._spans
        ]
        large = [hosts for hosts in large if len(hosts) >= count]
        available = [[host for host in hosts if not host.node.unavailable] for hosts in large]
        available = [hosts for hosts in available if len(hosts) >= count]
        if available and all(map(reserved.isdisjoint, available)):
            emptiest = (sorted(hosts, key=_load)[:count] for hosts in available)
            for host in min(emptiest, key=lambda hosts: sum(host.cpus for host in hosts)):
                host.is_closed = True
                reserved.add(host)
        self._why_none = self._explain(large, available)
        return self._why_none

    def _fitting(self, preference: int, span: _Span) -> Iterator[_Host]:
        hosts, suits, job = span.by_preference[preference], _PREFERENCES[preference], self._job
        is_first = True
        for index in range(self._passed[preference, span], len(hosts)):
            if suits(hosts[index], job) and hosts[index].is_open_to(job):
                if is_first:
                    self._passed[preference, span], is_first = index, False
                yield hosts[index]
        if is_first:
            self._passed[preference, span] = len(hosts)

    def _explain(self, large: list[list[_Host]], available: list[list[_Host]]) -> str:
        job = self._job
        needs = "1 core" if job.cpus == 1 else f"{job.cpus} cores"
        needs += f" and {job.memory_gb or 0:.4g} GB of memory" * bool(job.memory_gb)
        needs = "an empty node" if job.whole_nodes else needs
        needs += f", {job.node_count} times" * (job.node_count > 1)
        if not large:
            return f"No such node at present: it needs {needs}, on the nodes that it may use."
        if not available:
            cause = next(host.node.unavailable for host in large[0] if host.node.unavailable)
            return f"The nodes that it needs are unavailable: {cause}."
        return f"It needs {needs}, and the nodes that it may use are full."


def _load(host: _Host) -> tuple[int, bool, str]:
    return host.cpus, host.has_gpus, host.node.name


def _slowdown(host: _Host | None) -> float:
    """If the GPU jobs there keep all their cores busy."""
    if host is None or not host.has_gpus or host.idle_cpus >= 0:
        return 1.0
    left = host.node.cpus - host.gpu_cpus
    return round(min(_MOST_SLOWDOWN, host.cpus / left if left > 0 else math.inf), 2)


def _reasons(hosts: Sequence[_Host], first: Placement) -> tuple[str, str]:
    """For its place, and for its share."""
    share = f"It has {host_share(first.share)}."
    if any(host.has_gpus for host in hosts):
        share += " The node's GPU jobs come first, so it slows down while they need those cores."
    return f"It runs on {' and '.join(host.node.name for host in hosts)}, with no GPU.", share
