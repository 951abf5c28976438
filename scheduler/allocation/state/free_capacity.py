"""What is left for new jobs: free GPUs, their hosts, watts under the cap, and quotas."""

import copy
import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from scheduler.allocation.common.hardware import GpuClass, Hardware, Shape
from scheduler.allocation.costs.quotas import Quotas
from scheduler.allocation.model.snapshot import Job, PowerState
from scheduler.allocation.state.host_claims import Admits, Claims
from scheduler.allocation.state.topology import Topology, topology_of
from scheduler.hosts.shares import Share

_ANY = PowerState.ASLEEP


class FreeCapacity:
    """`reserved` GPUs are kept for jobs on the move, and count as having a job. Those that are
    `serving` run a service's replica, which has no end.

    `headroom_w` is what new jobs may add to the cluster's draw, and `most_w` what they could add if
    only the services ran. Both are infinite with no cap. With no `claims`, any free GPU comes with
    enough of its host. `spare` is what each class's nodes with free GPUs have for new jobs.

    The GPUs of a node that is not awake are free too, and `unready` has their node's state.
    `free` is only to look at: `free_gpus` gives a copy to take from.
    """

    def __init__(
        self,
        hardware: Hardware,
        running: Sequence[Job],
        unready: Mapping[str, PowerState],
        reserved: Collection[str] = (),
    ) -> None:
        self.hardware = hardware
        self.unready = unready
        self.topology = topology_of(hardware)
        self.headroom_w = self.most_w = math.inf
        self.claims: Claims | None = None
        self.quotas = Quotas({}, {})
        self.spare: dict[GpuClass, Share] = {}
        self.jobs_on = Counter([gpu_id for job in running for gpu_id in job.gpu_ids])
        if reserved:
            self.jobs_on.update(reserved)
        replicas = (job for job in running if job.service and not job.stopping)
        self.serving = {gpu_id for job in replicas for gpu_id in job.gpu_ids}
        self._free = hardware.available_ids
        self._keep_only(hardware.gpus.keys() - self.jobs_on.keys())

    def only(self, gpu_ids: Collection[str]) -> "FreeCapacity":
        """The same, with no free GPUs but those among these."""
        capacity = copy.copy(self)
        capacity.spare = {}
        capacity._keep_only(set(gpu_ids))
        return capacity

    def free_gpus(self, without: Collection[str] = ()) -> "FreeGpus":
        free = FreeGpus(self.topology, self.hardware.overlapping, self.unready)
        for gpu_class, nodes in self._free.items():
            for gpu_ids in nodes:
                left = (
                    [gpu_id for gpu_id in gpu_ids if gpu_id not in without] if without else gpu_ids
                )
                free.add_node(gpu_class, left)
        return free

    def free_by_node(
        self, gpu_class: GpuClass, without: Collection[str] = ()
    ) -> dict[str, list[str]]:
        nodes = ([g for g in own if g not in without] for own in reversed(self._free[gpu_class]))
        return {self.hardware.gpus[free[0]].node: free for free in nodes if free}

    def _keep_only(self, gpu_ids: set[str]) -> None:
        self._free = {
            gpu_class: [
                [gpu_id for gpu_id in own if gpu_id in gpu_ids]
                for own in nodes
                if not gpu_ids.isdisjoint(own)
            ]
            for gpu_class, nodes in self._free.items()
        }
        self.free = self.free_gpus()
        self.free_count = len(self.free)


class FreeGpus:
    """Free GPUs, handed out by best fit so that whole nodes stay free for large jobs.

    Nodes that are awake go first. The methods count no node whose state is past `deepest`.
    """

    def __init__(
        self,
        topology: Topology,
        overlapping: Mapping[GpuClass, Sequence[GpuClass]],
        unready: Mapping[str, PowerState],
    ) -> None:
        self._topology = topology
        self._overlapping = overlapping
        self._unready = unready
        # Each node's free GPUs: by GPU class, then by its state, their number and connectedness.
        self._free: dict[GpuClass, dict[tuple[PowerState, int, int], list[list[str]]]] = {}

    def __len__(self) -> int:
        return sum(self.parts(gpu_class) for gpu_class in self._free if not gpu_class.members)

    def add_node(self, gpu_class: GpuClass, gpu_ids: list[str]) -> None:
        """Add all the free GPUs of one node."""
        if gpu_ids:
            state = self._unready.get(gpu_ids[0], PowerState.AWAKE)
            kind = state, len(gpu_ids), self._topology.connectedness(gpu_ids)
            self._free.setdefault(gpu_class, {}).setdefault(kind, []).append(gpu_ids)

    def parts(self, gpu_class: GpuClass, gpus: int = 1, deepest: PowerState = _ANY) -> int:
        """How many sets of this many GPUs, each within a node, the class has free."""
        kinds = self._free.get(gpu_class, {}).items()
        return sum(free // gpus * len(own) for (state, free, _), own in kinds if state <= deepest)

    def fits(self, shape: Shape, admits: Admits | None = None, deepest: PowerState = _ANY) -> bool:
        if admits:
            return len(self._admitting(shape, admits, deepest)) == shape.nodes
        missing, wanted = shape.nodes, shape.gpus_per_node
        for (state, free, _), nodes in self._free.get(shape.gpu_class, {}).items():
            if free >= wanted and state <= deepest and (missing := missing - len(nodes)) <= 0:
                return True
        return False

    def states_for(self, shape: Shape) -> list[PowerState]:
        """Each `deepest` at which the shape fits, and has more nodes than at the one before."""
        kinds, wanted = self._free.get(shape.gpu_class, {}).items(), shape.gpus_per_node
        states = {state for (state, free, _), nodes in kinds if nodes and free >= wanted}
        return [state for state in sorted(states) if self.fits(shape, None, state)]

    def take(
        self, shape: Shape, admits: Admits | None = None, deepest: PowerState = _ANY
    ) -> tuple[str, ...] | None:
        """GPUs of the nodes that have the fewest to spare, or None if the shape does not fit."""
        chosen, wanted = self._admitting(shape, admits, deepest), shape.gpus_per_node
        if len(chosen) < shape.nodes:
            return None
        taken: list[str] = []
        for gpu_ids in [nodes.pop(index) for nodes, index in chosen]:
            own, rest = self._topology.split(gpu_ids, wanted)
            taken += own
            self.add_node(shape.gpu_class, rest)
        for gpu_class in self._overlapping.get(shape.gpu_class, ()):
            self._withdraw(gpu_class, set(taken))
        return tuple(taken)

    def _withdraw(self, gpu_class: GpuClass, given: set[str]) -> None:
        """Of GPUs that were handed out under another class."""
        for nodes in list(self._free.get(gpu_class, {}).values()):
            for gpu_ids in [own for own in nodes if not given.isdisjoint(own)]:
                nodes.remove(gpu_ids)
                self.add_node(gpu_class, [gpu_id for gpu_id in gpu_ids if gpu_id not in given])

    def _admitting(
        self, shape: Shape, admits: Admits | None, deepest: PowerState
    ) -> list[tuple[list[list[str]], int]]:
        """At most the shape's number of nodes, each as its list in `_free` and its index there."""
        found, wanted = [], shape.gpus_per_node
        by_kind = self._free.get(shape.gpu_class, {})
        kinds = [k for k, nodes in by_kind.items() if nodes and k[1] >= wanted and k[0] <= deepest]
        # Of nodes that are equally full, a lone GPU comes from the worst connected.
        kinds.sort(key=(lambda kind: (kind[0], kind[1], -kind[2])) if wanted > 1 else None)
        for kind in kinds:
            nodes = by_kind[kind]
            for index in range(len(nodes) - 1, -1, -1):
                if admits is None or admits(nodes[index][0]):
                    found.append((nodes, index))
                    if len(found) == shape.nodes:
                        return found
        return found
