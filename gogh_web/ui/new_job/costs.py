"""What an estimate's energy would cost under the site's tariffs, for a job that starts now."""

import math
from collections import defaultdict
from dataclasses import astuple, dataclass

from django.utils import timezone

from gogh_web.energy.calendar import QUARTER, quarter_floor
from gogh_web.energy.figures import Money
from gogh_web.energy.pricing import MJ_PER_KWH, Prices, RateId
from gogh_web.operations.estimates import Outlook

# Prices repeat weekly, so a longer run has about the mean price of its first two weeks.
MOST_QUARTERS = 14 * 24 * 4


@dataclass(frozen=True)
class Cost:
    expected: Money
    low: Money
    high: Money


class Costing:
    def __init__(self) -> None:
        self._prices = Prices()
        now = timezone.now()
        start = quarter_floor(now)
        self._late_s = (now - start).total_seconds()
        quarters = (start + number * QUARTER for number in range(MOST_QUARTERS))
        self._rates = list(map(self._prices.rate_of, quarters))
        # A site's first tariff begins with the next quarter-hour.
        self._rates[0] = self._rates[0] or self._rates[1]

    def of(self, outlook: Outlook) -> Cost | None:
        """None unless all of the run has a price, in one currency."""
        if outlook.duration_s is None or outlook.energy_kwh is None:
            return None
        runs = zip(astuple(outlook.duration_s), astuple(outlook.energy_kwh), strict=True)
        expected, low, high = (self._money(*run) for run in runs)
        return Cost(expected, low, high) if expected and low and high else None

    def _money(self, duration_s: float, energy_kwh: float) -> Money | None:
        seconds: dict[RateId, float] = defaultdict(float)
        end_s, quarter_s = self._late_s + max(duration_s, 1.0), QUARTER.total_seconds()
        for number, rate in enumerate(self._rates[: math.ceil(end_s / quarter_s)]):
            seconds[rate] += min(end_s, (number + 1) * quarter_s) - max(
                self._late_s, number * quarter_s
            )
        mj_per_s = energy_kwh * MJ_PER_KWH / sum(seconds.values())
        amount = self._prices.amount({rate: math.ceil(s * mj_per_s) for rate, s in seconds.items()})
        return amount.costs[0] if len(amount.costs) == 1 and not amount.unpriced_j else None
