"""When a running job may move, and what a move is worth against what it costs."""

from scheduler.allocation.costs.candidates import Candidates
from scheduler.allocation.costs.power_curves import PowerCurve
from scheduler.allocation.costs.pricing import Pricing
from scheduler.allocation.costs.quotas import Quotas
from scheduler.allocation.model.snapshot import Job

# In multiples of a move's cost: how long an attempt runs before it may move, and how far ahead a
# gain is counted. Beyond that, other jobs will have come and gone.
DWELL = 5
HORIZON = 60
_SHORTEST_MOVE_S = 10.0
# A move must gain this many times what it costs.
_MARGIN = 1.5
# The share of the running jobs that may move at once, so that checkpoints do not swamp storage.
_MOST_MOVING = 0.05
_FEWEST_MOST_MOVING = 6


class MoveCosts:
    def __init__(self, now_s: float, pricing: Pricing, quotas: Quotas) -> None:
        self._quotas = quotas
        self.has_quotas = bool(quotas.left)
        self._cost_s = cost_s = pricing.move_cost_s
        self.unit_s = max(cost_s, _SHORTEST_MOVE_S)
        self._now_s = now_s
        # Of having a job that is about to start wait for its GPUs to be vacated.
        self.of_putting_off = _MARGIN * cost_s * pricing.speed_price_w / 2

    def may_move(self, job: Job, dwell: float = DWELL) -> bool:
        if not job.checkpointable or job.moves_lose_work or job.service or job.started_s is None:
            return False
        return not job.is_unreachable and self.running_s(job) >= dwell * self.unit_s

    def fits_quotas(self, job: Job, had_gpus: float, there: PowerCurve) -> bool:
        quotas = self._quotas
        return not quotas.left or quotas.allows(quotas.charges(job, there.shape.gpus - had_gpus))

    def running_s(self, job: Job) -> float:
        """A job that is about to start counts as one that has only just become free to move."""
        return DWELL * self.unit_s if job.started_s is None else self._now_s - job.started_s

    def of_moving(self, candidates: Candidates, there: PowerCurve) -> float:
        """It pays the price of a second there, whether or not any work gets done in it."""
        speed = there.best.estimates[0].throughput
        rate = there.best.price * speed / (candidates.priced.best_throughput or 1.0)
        return _MARGIN * self._cost_s * rate

    def worth(self, job: Job, candidates: Candidates, saved: float) -> float:
        """A saving in price, over the job's remaining work."""
        gain_s, loss_s = self.spans_s(job, candidates)
        return saved * (gain_s if saved > 0 else loss_s)

    def spans_s(self, job: Job, candidates: Candidates) -> tuple[float, float]:
        """How long a gain counts, and how long a loss: both for the job's remaining work.

        If that is unknown, a gain lasts as long again as the job has run, and a loss lasts for the
        whole horizon. Otherwise an old job would for ever swap with a young twin.
        """
        horizon_s = HORIZON * self.unit_s
        if job.remaining_work is None or candidates.priced.in_traffic:
            return min(self.running_s(job), horizon_s), horizon_s
        work_s = min(job.remaining_work / (candidates.priced.best_throughput or 1.0), horizon_s)
        return work_s, work_s


def most_moving(assignments: int) -> int:
    return max(_FEWEST_MOST_MOVING, int(_MOST_MOVING * assignments))
