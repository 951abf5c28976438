"""Writes numbers with their units. A missing reading is "unknown", never zero."""

from collections.abc import Iterable
from datetime import datetime
from operator import attrgetter

from django import template
from django.utils import timezone

from gogh_common import quantities
from gogh_common.quantities import KWH_J, UNKNOWN, duration, energy, number, size, speed
from gogh_web.energy.figures import Saving

register = template.Library()
for shared in (duration, energy, number, size, speed):
    register.filter(shared.__name__, shared)


@register.filter
def kwh(energy_j: float | None) -> str:
    """For the pages whose tables are in kWh, as a tariff is."""
    return energy(energy_j, KWH_J)


@register.filter
def largest(rows: Iterable[object], name: str) -> float:
    """Of one figure of a table's rows. Give it to `energy`, so that the column has one unit."""
    return max((figure or 0.0 for figure in map(attrgetter(name), rows)), default=0.0)


@register.filter
def saving_range(saving: Saving, like_j: float | None = None) -> str:
    return quantities.saving_range(saving.low_j, saving.high_j, like_j)


@register.filter
def saving_range_kwh(saving: Saving) -> str:
    return saving_range(saving, KWH_J)


@register.filter
def watts(power_w: float | None) -> str:
    return UNKNOWN if power_w is None else f"{power_w:,.0f} W"


@register.filter
def power(power_w: float | None) -> str:
    """Like `watts`, for what may be a whole cluster's."""
    return f"{number(power_w / 1000)} kW" if power_w and power_w >= 10_000 else watts(power_w)


@register.filter
def gigabytes(memory_gb: float | None) -> str:
    return UNKNOWN if memory_gb is None else f"{round(memory_gb, 1):g} GB"


@register.filter
def percent(share: float | None) -> str:
    if share is None:
        return UNKNOWN
    return f"{share:.1%}" if 0 < abs(share) < 0.1 else f"{share:,.0%}"


@register.filter
def elapsed(start: datetime, end: datetime | None = None) -> str:
    """From `start` to `end`, or to now."""
    return duration(round(((end or timezone.now()) - start).total_seconds()))


@register.filter
def from_now(at: datetime) -> str:
    left_s = (at - timezone.now()).total_seconds()
    return f"in {duration(round(left_s))}" if left_s >= 1 else "about now"


@register.filter
def clock(at: datetime) -> str:
    return timezone.localtime(at).strftime("%Y-%m-%d %H:%M:%S")


@register.filter
def fill(part: float | None, whole: float | None) -> str:
    """How full a meter is, as a CSS length."""
    share = part / whole if part and whole else 0
    return f"{min(1, max(0, share)):.1%}"
