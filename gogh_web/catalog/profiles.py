"""One workload's profile, for the web processes, which keep no Catalog in memory."""

import math
from collections.abc import Sequence
from dataclasses import replace

from django.db.models import F, Q, Window
from django.db.models.functions import Ln, NullIf, Round, RowNumber

from gogh_web.catalog import store
from gogh_web.catalog.models import CatalogEntry
from gogh_web.jobs.models import Job, Workload
from scheduler.catalog import Source
from scheduler.estimates import Estimate
from scheduler.hosts.profile import Profile, starved
from scheduler.hosts.profiles import Profiles
from scheduler.hosts.shares import Share

# A profile rests on the latest few rows of each setting, and a long run leaves thousands.
ROWS_PER_SETTING = 20
# Profiling stops refining at changes of this size.
INPUT_RATE_DOUBT = 0.1
_SETTING: tuple[F | Round, ...] = (
    *map(F, ("workload", "gpu_type", "gpus", "power_limit_w", "cpus")),
    # Sizes within about a tenth of each other are one setting.
    *(Round(10 * Ln(NullIf(name, 0.0))) for name in ("memory_gb", "storage_mb_s")),
)


def load(workload: Workload, only_of: Job | None = None) -> Profiles:
    """From the site's rows and the project's, or of the project's only those of one job."""
    namesakes = workload.with_the_sites()
    entries = CatalogEntry.objects.filter(
        workload__in=namesakes, cpus__gt=0, throughput__gt=0, partner=None, spread=False
    )
    if only_of:
        entries = entries.filter(Q(workload__project=None) | Q(attempt__job=only_of))
    age = Window(RowNumber(), partition_by=_SETTING, order_by="-pk")
    latest = entries.annotate(age=age).filter(age__lte=ROWS_PER_SETTING)
    return Profiles(store.read(latest).values())


def input_rate_of(profile: Profile | None, unit: str, shares: Sequence[Share], gpus: int) -> float:
    """What these shares, one of each node, can supply to a job."""
    if profile is None or profile.unit != unit or not shares:
        return math.inf
    return profile.input_rate_in_step(shares, gpus)


def at_input_rate(estimate: Estimate, input_rate: float, idle_power_w: float) -> Estimate:
    """What to tell a person to expect. The input rate is not exact, so the interval has a width.

    A speed that the input limits is an estimate, although the GPU's own was measured.
    """
    is_modelled = input_rate < estimate.throughput and estimate.source.is_observed
    return replace(
        starved(estimate, input_rate, idle_power_w),
        source=Source.P2 if is_modelled else estimate.source,
        low=min(estimate.low, (1 - INPUT_RATE_DOUBT) * input_rate),
        high=min(estimate.high, (1 + INPUT_RATE_DOUBT) * input_rate),
    )
