"""What the server makes of the GPUs' counters: a job's clock, and the site's check of them."""

import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from django.db.models import Avg, F, Q, Window
from django.db.models.functions import RowNumber

from gogh_common.protocol import SpeedSample
from gogh_web.catalog import store
from gogh_web.catalog.models import CatalogEntry
from gogh_web.cluster.models import Gpu
from gogh_web.jobs.models import Attempt, Workload
from scheduler.catalog import TRAFFIC_UNIT, Observation
from scheduler.counters import CounterCheck, check_counters

# The check rests on the latest few rows of each setting.
ROWS_PER_SETTING = 5
# A check of more rows than this is slow, and changes little, so it is kept for a while.
MANY_ROWS = 2000
KEPT_S = 600.0


def has_other_unit(workload: Workload) -> bool:
    """Whether rows in traffic would displace speeds that were read from progress, or imported."""
    rows = CatalogEntry.objects.filter(workload__in=workload.with_the_sites(), throughput__gt=0)
    return rows.exclude(unit=TRAFFIC_UNIT).exists()


def note_clock(attempt: Attempt, speed_sample: SpeedSample) -> None:
    """Set the attempt's `clock_share`, which only a speed from counters has. The caller saves."""
    attempt.clock_share = None
    if not speed_sample.sm_clock_mhz or speed_sample.unit != TRAFFIC_UNIT:
        return
    if not speed_sample.power_limit_w:
        attempt.unlimited_clock_mhz = speed_sample.sm_clock_mhz
    if unlimited_mhz := attempt.unlimited_clock_mhz or _expected_clock_mhz(attempt):
        attempt.clock_share = min(1.0, speed_sample.sm_clock_mhz / unlimited_mhz)


def _expected_clock_mhz(attempt: Attempt) -> float | None:
    """At the default limit: its workload's on this type, or else its GPUs' highest."""
    rows = CatalogEntry.objects.filter(
        workload__in=attempt.job.workload.with_the_sites(),
        gpu_type=attempt.gpu_type,
        power_limit_w=None,
        sm_clock_mhz__gt=0,
    )
    gpus = Gpu.objects.filter(claims__part__attempt=attempt)
    seen_mhz = rows.aggregate(mhz=Avg("sm_clock_mhz"))["mhz"]
    return seen_mhz or gpus.aggregate(mhz=Avg("max_sm_clock_mhz"))["mhz"]


@dataclass
class _Kept:
    checks: Mapping[str, Mapping[str, CounterCheck]]
    until_s: float = 0.0


_kept = _Kept({})


def checks() -> Mapping[str, Mapping[str, CounterCheck]]:
    """By project and GPU type, as the scheduler has them. The site's come first, with no name."""
    if time.monotonic() >= _kept.until_s:
        rows = _readings()
        _kept.checks = check_counters(rows)
        _kept.until_s = time.monotonic() + KEPT_S if len(rows) > MANY_ROWS else 0.0
    return _kept.checks


def _readings() -> Collection[Observation]:
    setting = map(F, ("workload", "unit", "gpus", "gpu_type", "power_limit_w"))
    age = Window(RowNumber(), partition_by=list(setting), order_by="-pk")
    rows = CatalogEntry.objects.filter(Q(traffic_gb_s__gt=0) | Q(unit=TRAFFIC_UNIT), partner=None)
    return store.read(rows.annotate(age=age).filter(age__lte=ROWS_PER_SETTING)).values()
