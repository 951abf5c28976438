"""How a workload uses a GPU, from the readings beside its speed: watts, clock and traffic."""

from dataclasses import dataclass
from statistics import fmean, geometric_mean

from scheduler.estimation.data.history import History
from scheduler.estimation.data.priors import Place, Priors

# A job that draws this share of its limit is held back by it, and may want any amount more.
_AT_THE_LIMIT = 0.9
_DEMAND_IF_HELD_BACK = 0.85


@dataclass(frozen=True, slots=True)
class Usage:
    """Means over the `places` where a workload ran alone. A share is None if it was never read.

    `demand` is the draw that no limit holds back, as a share of the card's default limit.
    `clock_share` is of the boost clock, and `memory_activity` of the memory's bandwidth.
    """

    places: tuple[Place, ...] = ()
    demand: float | None = None
    clock_share: float | None = None
    memory_activity: float | None = None


def usage_of(history: History, priors: Priors) -> Usage:
    cells = {
        place: cell
        for place, cell in history.cells.items()
        if place.partner is None and cell.speed is not None
    }
    free, held_back, clocks, activities = [], [], [], []
    for place, cell in cells.items():
        if power_w := cell.power_w:
            demand = priors.demand(place, power_w)
            if priors.throttle(place) and power_w > _AT_THE_LIMIT * priors.limit_w(place):
                held_back.append(max(demand, _DEMAND_IF_HELD_BACK))
            else:
                free.append(demand)
        if spec := priors.gpu(place.gpu_type).spec:
            if cell.sm_clock_mhz and spec.boost_clock_mhz:
                clocks.append(min(cell.sm_clock_mhz / spec.boost_clock_mhz, 1.2))
            if cell.traffic_gb_s:
                activities.append(cell.traffic_gb_s / spec.mem_bandwidth_gb_s / place.gpus)
    return Usage(
        tuple(cells),
        geometric_mean(free) if free else max(held_back, default=None),
        fmean(clocks) if clocks else None,
        fmean(activities) if activities else None,
    )
