"""Divides the node's cores among its attempts, and lends spare ones to profiling probes.

Jobs with GPUs get their cores as if the others were not there. The others get what is left.
"""

from __future__ import annotations

import dataclasses
import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from gogh_agent.attempts import launching
from gogh_agent.attempts.attempt import Attempt
from gogh_agent.measure.profiling.profiler import CoreBudget
from gogh_agent.store.attempt_folder import Launch
from gogh_agent.system import core_placement
from gogh_agent.system.core_placement import CoreRequest, Topology
from gogh_agent.system.machine import Machine
from gogh_common.protocol import Assignment

# A supervisor ends a probe that the agent has not renewed for this long.
LEASE_S = 6.0


class Cores(NamedTuple):
    """An attempt's cores. The flags are those of its launch record."""

    own: list[int]
    shares_cores: bool
    yields: bool = False

    def applied_to(self, launch: Launch) -> Launch:
        return dataclasses.replace(launch, shares_cores=self.shares_cores, yields=self.yields)


class CoreAllocator:
    """`near` has the cores close to each GPU, in the GPUs' order."""

    def __init__(self, machine: Machine, near: Mapping[str, frozenset[int]]) -> None:
        self._machine = machine
        self._near = near
        self._asked: tuple[Topology, dict[str, CoreRequest]] | None = None
        self._placed: dict[str, list[int]] = {}
        self._borrowers: object = None
        self._lent: dict[str, list[int]] = {}
        self._homes: tuple[Topology, dict[str, frozenset[int]]] | None = None

    def allocate(
        self, running: Sequence[Attempt], desired: Mapping[str, Assignment]
    ) -> dict[str, Cores]:
        """Updates the running attempts' launch records.

        Returns the cores of every attempt, including the new ones in `desired`.
        """
        topology = self._machine.topology()
        requests = self._requests(running, desired, topology)
        with_gpus = [attempt for attempt in running if attempt.gpu_uuids]
        owned = self._place({key: one for key, one in requests.items() if one.gpus}, topology)
        shares = {key: Cores(own, _overlaps(key, owned)) for key, own in owned.items()}
        if not all(_is_settled(attempt, desired, shares) for attempt in with_gpus):
            self._revise(with_gpus, desired, owned, topology)
        if borrowers := {key: one for key, one in requests.items() if not one.gpus}:
            probed = {core for attempt in with_gpus for core in attempt.launch.probe_cores}
            shares |= self._lend(borrowers, set().union(*owned.values()), probed, topology)
        for attempt in running:
            if not attempt.gpu_uuids and not _is_settled(attempt, desired, shares):
                cores, launch = shares[attempt.key], attempt.launch
                assignment = desired.get(attempt.key, launch.assignment)
                attempt.handle.revise(
                    cores.applied_to(launching.revised(launch, assignment, cores.own))
                )
        return shares

    def _revise(
        self,
        running: Sequence[Attempt],
        desired: Mapping[str, Assignment],
        placed: Mapping[str, list[int]],
        topology: Topology,
    ) -> None:
        """Starts with the attempts that lose cores."""
        unassigned = set(topology.cores).difference(*placed.values())
        free = set(unassigned)
        launches = {}
        for attempt in sorted(running, key=lambda one: not one.launch.probe_cores):
            cores = placed[attempt.key]
            assignment = desired.get(attempt.key, attempt.launch.assignment)
            is_shared = _overlaps(attempt.key, placed)
            attempt.offer(CoreBudget(len(cores), len(cores) + len(unassigned), is_shared))
            launch = launching.revised(attempt.launch, assignment, cores)
            launch = dataclasses.replace(launch, shares_cores=is_shared)
            launches[attempt.key] = self._with_probe(launch, attempt.wanted_cpus, free, topology)
            free.difference_update(launches[attempt.key].probe_cores)

        def gains(attempt: Attempt) -> bool:
            return not _in_force(launches[attempt.key]) <= _in_force(attempt.launch)

        for attempt in sorted(running, key=gains):
            attempt.handle.revise(launches[attempt.key])

    def _lend(
        self,
        requests: dict[str, CoreRequest],
        owned: set[int],
        probed: set[int],
        topology: Topology,
    ) -> dict[str, Cores]:
        if (asked := (requests, owned, probed, topology)) != self._borrowers:
            self._borrowers, self._lent = asked, core_placement.lend(*asked)
        shares = {}
        for key, own in self._lent.items():
            yields = not (owned | probed).isdisjoint(own)
            shares[key] = Cores(own, yields or _overlaps(key, self._lent), yields)
        return shares

    def _requests(
        self, running: Sequence[Attempt], desired: Mapping[str, Assignment], topology: Topology
    ) -> dict[str, CoreRequest]:
        requests = {
            one.key: self._request(
                desired.get(one.key, one.launch.assignment), one.launch.cores, topology
            )
            for one in running
        }
        for key, assignment in desired.items():
            requests.setdefault(key, self._request(assignment, (), topology))
        return requests

    def _place(self, requests: dict[str, CoreRequest], topology: Topology) -> dict[str, list[int]]:
        if (topology, requests) != self._asked:
            self._asked, self._placed = (
                (topology, requests),
                core_placement.place(requests, topology),
            )
        return self._placed

    def _with_probe(
        self, launch: Launch, count: int | None, free: set[int], topology: Topology
    ) -> Launch:
        usable = free.union(launch.cores)
        if count is None or count == len(launch.cores) or count > len(usable):
            return launching.without_probe(launch)
        cores, until_s = launch.probe_cores, launch.probe_until_s
        if len(cores) != count or not usable.issuperset(cores):
            request = self._request(launch.assignment, launch.cores, topology)._replace(cpus=count)
            cores, until_s = core_placement.resize(request, free, topology), 0.0
        if until_s < time.monotonic() + LEASE_S / 2:
            until_s = time.monotonic() + LEASE_S
        return dataclasses.replace(launch, probe_cores=cores, probe_until_s=until_s)

    def _request(
        self, assignment: Assignment, current: Sequence[int], topology: Topology
    ) -> CoreRequest:
        if self._homes is None or self._homes[0] is not topology:
            self._homes = topology, topology.homes(self._near)
        gpus, homes = assignment.gpu_uuids, self._homes[1]
        return CoreRequest(
            assignment.cpus,
            frozenset(gpus),
            frozenset().union(*(self._near.get(uuid, ()) for uuid in gpus)),
            frozenset().union(*(homes.get(uuid, ()) for uuid in gpus)),
            frozenset(current),
        )


def _overlaps(key: str, placed: Mapping[str, list[int]]) -> bool:
    own = set(placed[key])
    return any(other != key and not own.isdisjoint(cores) for other, cores in placed.items())


def _is_settled(
    attempt: Attempt, desired: Mapping[str, Assignment], shares: Mapping[str, Cores]
) -> bool:
    launch = attempt.launch
    return (
        not (attempt.is_profiling or launch.probe_cores)
        and desired.get(attempt.key, launch.assignment) == launch.assignment
        and shares[attempt.key] == (launch.cores, launch.shares_cores, launch.yields)
    )


def _in_force(launch: Launch) -> set[int]:
    return set(launch.probe_cores or launch.cores)
