"""Chooses which cores each job on a node gets."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple


class CoreRequest(NamedTuple):
    """`near` are the cores on its GPUs' sockets, and `home` is its GPUs' equal part of those."""

    cpus: int
    gpus: frozenset[str] = frozenset()
    near: frozenset[int] = frozenset()
    home: frozenset[int] = frozenset()
    current: frozenset[int] = frozenset()


class Topology:
    """The cores that jobs may use. The hardware threads of one physical core stand together."""

    def __init__(self, cores: Collection[int], physical: Mapping[int, int] | None = None) -> None:
        self.physical = {core: (physical or {}).get(core, core) for core in cores}
        self.cores = sorted(cores, key=lambda core: (self.physical[core], core))

    def homes(self, near: Mapping[str, frozenset[int]]) -> dict[str, frozenset[int]]:
        """Divides each socket's cores evenly among the GPUs on it."""
        homes = {}
        for uuid, own in near.items():
            neighbours = [other for other in near if near[other] == own]
            cores = [core for core in self.cores if core in own] or self.cores
            index, gpus = neighbours.index(uuid), len(neighbours)
            first = index * len(cores) // gpus
            homes[uuid] = frozenset(cores[first : max(first + 1, (index + 1) * len(cores) // gpus)])
        return homes


def place(requests: Mapping[str, CoreRequest], topology: Topology) -> dict[str, list[int]]:
    """Jobs keep their cores where possible, and overlap only if there are too few.

    Jobs on the same GPU overlap with each other first. Any further overlap is spread evenly.
    """
    cores = topology.cores
    requests = _within(requests, len(cores))
    excess = sum(request.cpus for request in requests.values()) - len(cores)
    if excess <= 0:
        return _spread(requests, cores, topology)
    groups = _by_gpu(requests)
    pooled = _pooled(groups, excess, len(cores))
    placed: dict[str, list[int]] = {}
    for name, pool in _spread(pooled, cores, topology).items():
        placed.update(_spread(groups[name], [one for one in cores if one in pool], topology))
    return placed


def lend(
    requests: Mapping[str, CoreRequest],
    owned: Collection[int],
    probed: Collection[int],
    topology: Topology,
) -> dict[str, list[int]]:
    """Cores for jobs with no GPU. They get cores that others have only if too few are free.

    Those that are `probed` come last, since a job's speed is being measured on them.
    """
    cores = topology.cores
    requests = _within(requests, len(cores))
    wanted = sum(request.cpus for request in requests.values())
    current = {core for request in requests.values() for core in request.current}
    # Free siblings of a busy hardware thread would slow it, so they come after other free cores.
    busy = {topology.physical[core] for core in (*owned, *probed) if core in topology.physical}

    def cost(core: int) -> tuple[bool, ...]:
        return core in probed, core in owned, topology.physical[core] in busy, core not in current

    return _spread(requests, sorted(cores, key=cost)[:wanted], topology) if requests else {}


def _within(requests: Mapping[str, CoreRequest], cores: int) -> dict[str, CoreRequest]:
    return {key: one._replace(cpus=min(max(1, one.cpus), cores)) for key, one in requests.items()}


def resize(request: CoreRequest, free: Collection[int], topology: Topology) -> list[int]:
    """One job's cores at another count, from among its own and the free ones."""
    cores = [core for core in topology.cores if core in request.current or core in free]
    return _spread({"": request._replace(cpus=min(request.cpus, len(cores)))}, cores, topology)[""]


def _by_gpu(requests: Mapping[str, CoreRequest]) -> dict[str, dict[str, CoreRequest]]:
    groups: dict[str, dict[str, CoreRequest]] = {}
    for key, request in requests.items():
        joined = {}
        for name, group in list(groups.items()):
            if any(request.gpus & other.gpus for other in group.values()):
                joined.update(groups.pop(name))
        groups[key] = {**joined, key: request}
    return groups


def _pooled(
    groups: Mapping[str, Mapping[str, CoreRequest]], excess: int, cores: int
) -> dict[str, CoreRequest]:
    """Each group as one job, with its members squeezed together by `excess` cores in all."""
    sums = {name: sum(one.cpus for one in group.values()) for name, group in groups.items()}
    least = {name: max(one.cpus for one in group.values()) for name, group in groups.items()}
    counts = dict(sums)
    for _ in range(excess):
        if loose := [name for name in groups if counts[name] > least[name]]:
            counts[max(loose, key=lambda name: counts[name] / sums[name])] -= 1
    return {
        name: CoreRequest(
            min(counts[name], cores),
            near=frozenset(core for one in group.values() for core in one.near),
            home=frozenset(core for one in group.values() for core in one.home),
            current=frozenset(core for one in group.values() for core in one.current),
        )
        for name, group in groups.items()
    }


def _spread(
    requests: Mapping[str, CoreRequest], cores: Sequence[int], topology: Topology
) -> dict[str, list[int]]:
    """No core ends up with two users more than another."""
    most_users = -(-sum(request.cpus for request in requests.values()) // len(cores))
    users = dict.fromkeys(cores, 0)
    placed: dict[str, set[int]] = {key: set() for key in requests}

    def take(key: str, candidates: Sequence[int]) -> None:
        request, own = requests[key], placed[key]
        candidates = [core for core in candidates if core not in own]
        while candidates and len(own) < request.cpus:
            own_physical = {topology.physical[core] for core in own}
            busy = {topology.physical[core] for core in cores if users[core]}
            best = min(
                candidates,
                key=lambda core: (
                    users[core],
                    core not in request.near,
                    topology.physical[core] not in own_physical,
                    topology.physical[core] in busy,
                    core not in request.home,
                ),
            )
            candidates.remove(best)
            own.add(best)
            users[best] += 1

    def with_room(among: Collection[int]) -> list[int]:
        return [core for core in cores if core in among and users[core] < most_users]

    # A job that shrinks chooses last, so that it gives up the cores that another has too.
    for key in sorted(requests, key=lambda key: requests[key].cpus < len(requests[key].current)):
        take(key, with_room(requests[key].current))
    for key, request in requests.items():
        take(key, with_room(request.near))
    for key in requests:
        take(key, cores)
    _level(placed, cores)
    return {key: sorted(own) for key, own in placed.items()}


def _level(placed: Mapping[str, set[int]], cores: Sequence[int]) -> None:
    users = Counter(core for own in placed.values() for core in own)
    while True:
        busiest, idlest = max(cores, key=users.__getitem__), min(cores, key=users.__getitem__)
        if users[busiest] - users[idlest] < 2:
            return
        mover = [own for own in placed.values() if busiest in own and idlest not in own][-1]
        mover.symmetric_difference_update((busiest, idlest))
        users[busiest] -= 1
        users[idlest] += 1
