"""What a site brings to a plan: its Catalog, its nodes and its policy."""

from collections import Counter, defaultdict
from dataclasses import replace
from datetime import datetime

from gogh_web.allocation import policy as site_policy
from gogh_web.catalog import store
from gogh_web.catalog.models import CatalogEntry
from gogh_web.cluster import idle_power
from gogh_web.cluster.models import Gpu, GpuQuerySet, Node
from gogh_web.planning import history
from gogh_web.planning.inputs import THE_SITE, Inputs
from scheduler.allocation.model.plan import Policy
from scheduler.catalog import Observation
from scheduler.simulation.servers import HostResources, Server


def lacks(inputs: Inputs, until: datetime) -> dict[str, str]:
    """By field, what was left to the site and is not there, and what to do about it."""
    days, missing = inputs.options.days, {}
    if not inputs.truth and not CatalogEntry.objects.filter(throughput__gt=0).exists():
        missing["truth"] = (
            "this site's Catalog has no speeds yet: give files of measurements, import some with "
            "`gogh-server catalog import`, or run jobs that report their progress"
        )
    if inputs.trace is None and not history.attempts(days, until).exists():
        missing["trace"] = (
            f"no GPU job of the last {days:g} days has run and ended on this site: "
            "give a trace or the output of `sacct -P`, or look back over more days"
        )
    if inputs.options.owned == THE_SITE and not _gpus(inputs).exists():
        missing["owned"] = (
            "this site has no GPUs yet: give counts as in v100=8,k80=4, or plan with none owned"
        )
    return missing


def rows() -> list[Observation]:
    """A workload whose program has changed its unit keeps only the speeds in the latest."""
    everything = store.load().values()
    units = history.latest_units(everything)
    return [
        row for row in everything if not row.throughput or row.unit == units[row.setting.workload]
    ]


def servers(inputs: Inputs) -> list[Server]:
    """A node of several types is split, with its cores and memory in proportion."""
    counts: dict[Node, Counter[str]] = defaultdict(Counter)
    for gpu in _gpus(inputs).select_related("node"):
        counts[gpu.node][gpu.gpu_type] += 1
    return [
        Server(gpu_type, gpus, _part_of(node, gpus / by_type.total()))
        for node, by_type in counts.items()
        for gpu_type, gpus in by_type.items()
    ]


def idle_powers_w() -> dict[str, float]:
    return idle_power.by_type(Gpu.objects.metered())


def policy() -> Policy:
    """Nobody reads expected starts in a replay."""
    return replace(site_policy.current().as_core(), foresight=0)


def _gpus(inputs: Inputs) -> GpuQuerySet:
    """Nodes that only observe run another scheduler's jobs: a trace has those, history does not."""
    return Gpu.objects.metered() if inputs.trace else Gpu.objects.in_service()


def _part_of(node: Node, share: float) -> HostResources:
    return HostResources(
        cpus=max(1, round(node.cpus * share)) if node.cpus else None,
        memory_gb=node.memory_gb * share or None,
        storage_mb_s=(node.storage_mb_s or 0.0) * share,
    )
