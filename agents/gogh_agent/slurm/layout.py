"""Decides where a step's tasks run, and which of their nodes' GPUs each of them sees."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass

from gogh_agent.slurm import environment, node_names
from gogh_agent.slurm.allocation import Allocation, Bookings
from gogh_agent.slurm.environment import number
from gogh_common import hostlist
from gogh_common.sbatch import gpu_binding, values
from gogh_common.sbatch.options import Option

_MOST_TASKS_PER_NODE = 512


@dataclass(frozen=True)
class Part:
    """A step's tasks on one node, each with its indices among the job's GPUs (None for all)."""

    node: int
    gpus: dict[int, list[int] | None]


class Layout:
    """What srun's options leave open comes from the job's variables, as in Slurm."""

    def __init__(
        self, options: Mapping[str, Option], variables: Mapping[str, str], allocation: Allocation
    ) -> None:
        self._options = options
        self._allocation = allocation
        self._required = self._named("nodelist")
        first = options["relative"].read(_index) if "relative" in options else 0
        barred = {
            *self._named("exclude"),
            *self._required,
            *range(min(first, len(allocation.nodes))),
        }
        others = [node for node in range(len(allocation.nodes)) if node not in barred]
        self._candidates = self._required + others
        self.counts = self._count_tasks(variables)
        self._cores_per_task = (
            self._count("cpus-per-task") or number(variables, "SLURM_CPUS_PER_TASK") or 1
        )
        self._gpus_per_node = self._read_gpus_per_node()
        self._gpus_per_task = self._gpu_count("gpus-per-task") or 0
        if self._gpus_per_node is None and not self._gpus_per_task:
            self._gpus_per_task = number(variables, "SLURM_GPUS_PER_TASK")
        self._binding = self._read_binding(variables)
        self._overlaps = "overlap" in options or bool(variables.get("SLURM_OVERLAP"))
        if (needed := self._gpus_for(self.counts[0]) or 0) > allocation.gpus:
            raise ValueError(
                f"The step needs {needed} GPUs a node, and the job has {allocation.gpus}."
            )

    def book(self, bookings: Bookings) -> list[Part] | None:
        """None while other steps hold what this one needs."""
        parts: list[Part] = []
        with bookings.turn():
            for node in self._candidates:
                if part := self._book_on(node, len(parts), bookings):
                    parts.append(part)
                    if len(parts) == len(self.counts):
                        return parts
                elif node in self._required:
                    break
            for part in parts:
                bookings.give_back(part.node)
        return None

    def _book_on(self, node: int, position: int, bookings: Bookings) -> Part | None:
        count, first = self.counts[position], sum(self.counts[:position])
        needed = self._gpus_for(count)
        slots: list[int] | None = list(range(needed or 0))
        if not self._overlaps:
            cores = min(count * self._cores_per_task, self._allocation.cores)
            has_cores = bookings.take(node, "cores", cores)
            slots = bookings.take(node, "gpus", needed or 0) if has_cores else None
        if slots is None:
            bookings.give_back(node)
            return None
        held = None if needed is None else slots
        return Part(node, {first + one: self._seen_by(one, count, held) for one in range(count)})

    def _seen_by(self, local_id: int, tasks: int, held: list[int] | None) -> list[int] | None:
        """A task's GPUs, among those that its step holds on the node."""
        if self._binding.kind == "none":
            return held
        slots = list(range(self._allocation.gpus)) if held is None else held
        return [slots[one] for one in self._binding.seen_by(local_id, tasks, len(slots))]

    def _read_binding(self, variables: Mapping[str, str]) -> gpu_binding.Binding:
        if option := self._options.get("gpu-bind"):
            return option.read(gpu_binding.read)
        if self._gpus_per_task:
            return gpu_binding.Binding("per_task", (self._gpus_per_task,))
        if per_gpu := number(variables, "SLURM_NTASKS_PER_GPU"):
            return gpu_binding.Binding("single", (per_gpu,))
        return gpu_binding.Binding("none")

    def _gpus_for(self, tasks: int) -> int | None:
        return tasks * self._gpus_per_task or self._gpus_per_node

    def _count_tasks(self, variables: Mapping[str, str]) -> list[int]:
        tasks, per_node = self._count("ntasks"), self._count("ntasks-per-node")
        nodes = len(self._required or self._candidates)
        if option := self._options.get("nodes"):
            fewest, most = option.read(values.node_range)
            nodes = max(fewest, min(most, len(self._candidates)), len(self._required))
        elif tasks and per_node and not self._required:
            nodes = math.ceil(tasks / per_node)
        if not 0 < nodes <= len(self._candidates):
            raise ValueError(
                f"The step needs {nodes or 1} nodes, and can have {len(self._candidates)}."
            )
        if not tasks and not per_node:
            per_node = number(variables, "SLURM_NTASKS_PER_NODE")
            in_job = number(variables, "SLURM_NTASKS")
            if not per_node or nodes == len(self._allocation.nodes):
                tasks = in_job
        tasks = tasks or (per_node or 1) * nodes
        if tasks > nodes * _MOST_TASKS_PER_NODE:
            raise ValueError(f"A node runs at most {_MOST_TASKS_PER_NODE} tasks of a step.")
        return environment.spread(tasks, min(nodes, tasks))

    def _read_gpus_per_node(self) -> int | None:
        if (total := self._gpu_count("gpus")) is not None:
            return math.ceil(total / len(self.counts))
        if option := self._options.get("gres"):
            gpus = option.read(values.gres).gpus
            return gpus.number if gpus else 0
        return self._gpu_count("gpus-per-node")

    def _count(self, name: str) -> int:
        return self._options[name].read(values.count) if name in self._options else 0

    def _gpu_count(self, name: str) -> int | None:
        return self._options[name].read(values.gpus).number if name in self._options else None

    def _named(self, name: str) -> list[int]:
        option = self._options.get(name)
        if option is None:
            return []
        nodes, known_as = self._allocation.nodes, self._other_names()
        hosts = [known_as.get(host, host) for host in hostlist.of_option(option.value or "")]
        if name == "nodelist" and (unknown := set(hosts) - set(nodes)):
            raise option.error(f"names {min(unknown)}, which is not among {','.join(nodes)}.")
        # Nodes on one machine have one name, and each mention of it is the next of them.
        return [
            node
            for node, host in enumerate(nodes)
            if nodes[: node + 1].count(host) <= hosts.count(host)
        ]

    def _other_names(self) -> dict[str, str]:
        """A node's name in the list, by its address and its host name. The first node wins."""
        job = self._allocation
        pairs = [*zip(job.nodes, job.nodes), *zip(job.addresses, job.nodes)]
        for hostname, node in zip(job.hostnames, job.nodes):
            pairs += [(form, node) for form in node_names.short_and_full(hostname)]
        return dict(reversed(pairs))


def _index(text: str) -> int:
    return 0 if text == "0" else values.count(text)
