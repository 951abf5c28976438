"""What an estimate's energy would cost under the site's tariffs, for a job that starts now."""

import math
from collections import Counter
from dataclasses import astuple, dataclass

from django.utils import timezone

from gogh_web.energy.calendar import QUARTER, quarter_ceiling
from gogh_web.energy.figures import Money
from gogh_web.energy.pricing import MJ_PER_KWH, Prices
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
        start = quarter_ceiling(timezone.now())
        quarters = (start + number * QUARTER for number in range(MOST_QUARTERS))
        self._rates = list(map(self._prices.rate_of, quarters))

    def of(self, outlook: Outlook) -> Cost | None:
        """None unless all of the run has a price, in one currency."""
        if outlook.duration_s is None or outlook.energy_kwh is None:
            return None
        runs = zip(astuple(outlook.duration_s), astuple(outlook.energy_kwh), strict=True)
        expected, low, high = (self._money(*run) for run in runs)
        return Cost(expected, low, high) if expected and low and high else None

    def _money(self, duration_s: float, energy_kwh: float) -> Money | None:
        rates = self._rates[: max(1, math.ceil(duration_s / QUARTER.total_seconds()))]
        each_mj = math.ceil(energy_kwh * MJ_PER_KWH / len(rates))
        amount = self._prices.amount({rate: n * each_mj for rate, n in Counter(rates).items()})
        return amount.costs[0] if len(amount.costs) == 1 and not amount.unpriced_j else None
