"""The site's Prometheus metrics. All come from the database, so every web process agrees.

Labels name hardware and fixed kinds, never a job, user or project, so their sets are bounded.
"""

from collections import Counter
from collections.abc import Iterator
from datetime import timedelta
from typing import Any

from django.db.models import Count, Sum
from django.utils import timezone
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    Metric,
    SummaryMetricFamily,
)
from prometheus_client.registry import Collector

from gogh_web.catalog import accuracy
from gogh_web.cluster.models import Gpu, Node, Site, silent_after
from gogh_web.energy.database import snapshot
from gogh_web.energy.models import EnergyInterval, HostInterval, HostTally, TypeTally
from gogh_web.jobs.models import Attempt, Job
from gogh_web.tasks import lag, registry
from scheduler.lifecycle import JobState

NODE_STATUSES = ("online", "asleep", "waking", "silent", "new", "invited", "revoked")
BYTES_PER_GB = 2**30

_USES = ("jobs", "idle", "foreign")
_GPU_LABELS = {"node": "node__name", "gpu": "index", "uuid": "uuid", "gpu_type": "gpu_type"}
# By field: the metric's name, its description, and its unit in those of the field.
_READINGS = {
    "power_w": ("power_watts", "The board's draw.", 1),
    "power_limit_w": ("power_limit_watts", "The power limit in force.", 1),
    "utilization_percent": ("utilization_ratio", "The share of time that it is busy.", 0.01),
    "memory_used_gb": ("memory_used_bytes", "The GPU memory in use.", BYTES_PER_GB),
    "memory_total_gb": ("memory_total_bytes", "The GPU memory that it has.", BYTES_PER_GB),
}


class SiteCollector(Collector):
    def collect(self) -> Iterator[Metric]:
        simulated = "1 if the GPUs, and so all watts and joules, are simulated."
        yield GaugeMetricFamily("gogh_simulated", simulated, Site.is_simulated())
        yield from _gpus()
        yield from _energy()
        yield from _nodes()
        yield _jobs()
        yield _forecast_errors()
        yield from _tasks()


def _gpus() -> Iterator[Metric]:
    """An unknown reading has no sample, and nor has the last one of a node that fell silent."""
    reporting = Gpu.objects.metered().filter(node__last_seen_at__gt=timezone.now() - silent_after())
    rows = list(reporting.values(*_GPU_LABELS.values(), *_READINGS))
    labels = [[str(row[field]) for field in _GPU_LABELS.values()] for row in rows]
    for field, (name, description, scale) in _READINGS.items():
        family = GaugeMetricFamily(f"gogh_gpu_{name}", description, labels=list(_GPU_LABELS))
        for row, values in zip(rows, labels, strict=True):
            if row[field] is not None:
                family.add_metric(values, row[field] * scale)
        yield family


def _energy() -> Iterator[Metric]:
    """Days are never expired, and an interval is in its day exactly when it is `rolled`."""
    sums = {use: Sum(f"{use}_mj") for use in _USES}
    days, recent = TypeTally.objects.filter(span__is_day=True), EnergyInterval.objects
    with snapshot():
        rows: list[Any] = [
            *days.values("gpu_type").annotate(**sums),
            *recent.filter(rolled=False).values("gpu_type").annotate(**sums),
        ]
        hosts_mj = [
            HostTally.objects.filter(span__is_day=True).aggregate(mj=Sum("host_mj"))["mj"],
            HostInterval.objects.filter(rolled=False).aggregate(mj=Sum("energy_mj"))["mj"],
        ]
    totals_mj: Counter[tuple[str, str]] = Counter()
    for row in rows:
        totals_mj.update({(row["gpu_type"], use): row[use] for use in _USES})
    description = "The GPU boards' metered energy since the site began."
    boards = CounterMetricFamily("gogh_gpu_energy_joules", description, labels=["gpu_type", "use"])
    for labels, energy_mj in sorted(totals_mj.items()):
        boards.add_metric(labels, energy_mj / 1000)
    yield boards
    if hosts_mj != [None, None]:
        description = "The processors' and memory's energy, on the nodes where RAPL can be read."
        total_j = sum(filter(None, hosts_mj)) / 1000
        yield CounterMetricFamily("gogh_host_energy_joules", description, total_j)


def _nodes() -> Iterator[Metric]:
    nodes = Node.objects.current()
    counts = Counter(node.status for node in nodes)
    family = GaugeMetricFamily("gogh_nodes", "Nodes, by status.", labels=["status"])
    for status in NODE_STATUSES:
        family.add_metric([status], counts[status])
    yield family
    drained = sum(bool(node.drained) for node in nodes)
    yield GaugeMetricFamily("gogh_nodes_drained", "Nodes that an admin has drained.", drained)
    failed = sum(bool(node.power_problem) for node in nodes)
    yield GaugeMetricFamily(
        "gogh_nodes_power_problems", "Nodes that failed to sleep or wake.", failed
    )
    cut_off = Attempt.objects.filter(ended_at=None, unreachable_since__isnull=False).count()
    yield GaugeMetricFamily("gogh_jobs_unreachable", "Running jobs on lost nodes.", cut_off)


def _jobs() -> Metric:
    counts = dict(Job.objects.order_by().values_list("state").annotate(count=Count("*")))
    family = GaugeMetricFamily("gogh_jobs", "Jobs, by state.", labels=["state"])
    for state in JobState:
        family.add_metric([state.value], counts.get(state.value, 0))
    return family


def _forecast_errors() -> Metric:
    description = "The median relative error of the speeds forecast for the last 7 days."
    family = GaugeMetricFamily("gogh_forecast_error_ratio", description, labels=["made"])
    for made, found in accuracy.summary(None, timezone.now() - timedelta(days=7)).items():
        if found and found.used.median is not None:
            family.add_metric([made], found.used.median)
    return family


def _tasks() -> Iterator[Metric]:
    labels = ["duty", "queue"]
    lags = GaugeMetricFamily(
        "gogh_duty_lag_seconds", "How overdue a background task is.", labels=labels
    )
    runs = SummaryMetricFamily("gogh_duty_duration_seconds", "Its finished runs.", labels=labels)
    for each in lag.lags():
        lags.add_metric([each.task.name, each.task.queue], each.lag_s)
        runs.add_metric([each.task.name, each.task.queue], each.runs, each.total_s)
        if each.task == registry.ALLOCATE and each.last_s is not None:
            took, since = "How long the last round took.", "The time since the last round ended."
            yield GaugeMetricFamily("gogh_round_duration_seconds", took, each.last_s)
            yield GaugeMetricFamily("gogh_round_age_seconds", since, each.age_s)
    yield lags
    yield runs
