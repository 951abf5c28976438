"""Where a job may run, by its partition, constraint, node lists and image."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from django.db.models import QuerySet

from gogh_common import hostlist
from gogh_web.cluster.features import Features, Places
from gogh_web.cluster.node_sets import Partition
from gogh_web.infra import rows
from scheduler import constraints
from scheduler.hardware import family_in

# All of a job's nodes are in one of these sets.
Spans = tuple[Places, ...]


class Where(NamedTuple):
    """What a job says of its nodes. One that names no partition has the `open_partitions`.

    With whole nodes it gets all their cores, so its own count is only the `least_cpus`.
    """

    partition: str = ""
    open_partitions: tuple[str, ...] = ()
    constraint: str = ""
    nodelist: str = ""
    exclude: str = ""
    whole_nodes: bool = False
    least_cpus: int = 0
    image: bool = False


def names_cpus(partition: str) -> bool:
    """As `cpu` and `cpu-long` do, on a site with no partitions."""
    return bool(re.search(r"(?<![a-z])cpu", partition.lower())) and "gpu" not in partition.lower()


@rows.prepared
def _partitions() -> QuerySet[Partition]:
    return Partition.objects.all()


class PlacementRules:
    """Features are read only if a job needs them, which on many sites none does."""

    def __init__(self, read_features: Callable[[], Features] = Features.read) -> None:
        self.partitions: dict[str, Partition] = {each.name: each for each in _partitions()}
        self._read_features = read_features
        self._spans: dict[Where, Spans | None] = {}
        self._open: dict[tuple[str, str, float | None], tuple[str, ...]] = {}

    @cached_property
    def features(self) -> Features:
        return self._read_features()

    def where(self, job: Any, project: str) -> Where:
        """Of a job, or of a row with its columns."""
        open_names = self._open_names(job.partition, project, job.time_limit_s)
        whole = job.whole_nodes, (job.cpus or 0) * job.whole_nodes
        nodes = job.constraint, job.nodelist, job.exclude
        return Where(job.partition, open_names, *nodes, *whole, image=bool(job.image))

    def spans(self, where: Where) -> Spans | None:
        """None if it may run anywhere."""
        if where not in self._spans:
            self._spans[where] = self._find(where) if self.partitions or any(where) else None
        return self._spans[where]

    def default_gpus(self, name: str) -> int:
        """For each node of a job that gives no number."""
        partition = self.partitions.get(name)
        if partition is None:
            return 0 if names_cpus(name) and not self.partitions else 1
        return (
            int(self.has_gpus(name)) if partition.default_gpus is None else partition.default_gpus
        )

    def has_gpus(self, name: str) -> bool:
        """As far as is known: its nodes may not have joined yet."""
        places = self._in_partition[name] if name in self.partitions else ()
        return not places or any(place.gpu_type for place in places)

    def places(self, job: Any) -> Places | None:
        """All that are in any of the job's spans."""
        spans = self.spans(self.where(job, job.project.name))
        return None if spans is None else Places().union(*spans)

    def _open_names(self, named: str, project: str, limit_s: float | None) -> tuple[str, ...]:
        """A named one's time limit is checked only when the job's is set: admins may pass it."""
        if not self.partitions:
            return ()
        if (key := (named, project, limit_s)) not in self._open:
            self._open[key] = tuple(
                name
                for name, each in self.partitions.items()
                if each.admits(project)
                and (name in named.split(",") if named else each.allows_time(limit_s))
            )
        return self._open[key]

    def _find(self, where: Where) -> Spans | None:
        features = self.features
        spans = self._of_partitions(where)
        if where.image:
            spans = [span & features.with_containers for span in spans]
        if where.constraint:
            matching = constraints.select(where.constraint, features.having)
            spans = [span & each for span in spans for each in matching]
        if where.nodelist:
            listed = features.on_nodes(hostlist.expand(where.nodelist))
            spans = [span & listed for span in spans]
        excluded = features.on_nodes(hostlist.expand(where.exclude))
        spans = [span - excluded for span in spans]
        if where.whole_nodes:
            spans = [each for span in spans for each in self._by_node_size(span, where.least_cpus)]
        elif features.places in spans:
            return None
        return tuple(span for span in dict.fromkeys(spans) if span)

    def _of_partitions(self, where: Where) -> Sequence[Places]:
        everywhere = self.features.places
        if not self.partitions:
            return [self._as_named(name) for name in where.partition.split(",")]
        spans = [self._in_partition[name] for name in where.open_partitions]
        if where.partition:
            return spans
        return [everywhere.difference(*self._in_partition.values()).union(*spans)]

    def _as_named(self, name: str) -> Places:
        """A name that speaks of GPUs means those, and any other the whole cluster."""
        features = self.features
        families = family_in(name, {place.gpu_type for place in features.gpus_at})
        return Places().union(*map(features.having, families)) if families else features.places

    @cached_property
    def _in_partition(self) -> dict[str, Places]:
        return {name: self.features.on_nodes(each.nodes) for name, each in self.partitions.items()}

    def _by_node_size(self, span: Places, least_cpus: int) -> Iterable[Places]:
        """The nodes that are wholly in it and have one type of GPU, or none, by their GPU count."""
        features, by_size = self.features, defaultdict(set)
        for node_id in sorted({place.node_id for place in span}):
            own = features.on_node[node_id]
            is_uniform = len({place.gpu_type for place in own}) == 1
            if is_uniform and span.issuperset(own) and features.nodes[node_id].cpus >= least_cpus:
                by_size[features.gpus_on(node_id)].update(own)
        return map(Places, by_size.values())
