"""How many decimal places the columns of an energy table have."""

import math
from dataclasses import dataclass

from gogh_common.quantities import KWH_J
from gogh_web.energy.figures import Amount


@dataclass(frozen=True)
class Columns:
    """The decimal places of each figure, so that a column's points line up."""

    total: Amount
    kwh_places: int
    cost_places: int
    co2_places: int

    @classmethod
    def fitting(cls, total: Amount) -> "Columns":
        cost = min((money.amount for money in total.costs), default=0)
        cost_places = 2 if cost >= 1 else _places(cost, 3)
        kwh_places = _places(total.energy_j / KWH_J, 4)
        return cls(total, kwh_places, cost_places, _places(total.co2_kg or 0, 3))


def _places(figure: float, digits: int) -> int:
    """Enough for so many significant digits of a total."""
    if figure <= 0:
        return 2
    return min(7, max(1, digits - 1 - math.floor(math.log10(figure))))
