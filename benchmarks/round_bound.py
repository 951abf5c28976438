"""The LP bound on a round's price, worked out apart from the allocator.

It has every pair and every power limit, of which the allocator weighs only some, and may split
jobs. Columns are added until none has a negative reduced cost.
"""

import highspy
import numpy as np

from benchmarks.round_jobs import DEFAULT_LIMIT_W, GPU_TYPES, LOWEST_LIMIT_W, Workloads
from scheduler.allocation.common.gpu_classes import LIMIT_STEP_W
from scheduler.allocation.costs.pairs import MIN_COMBINED_SPEED
from scheduler.allocation.placement.job_kinds import Array, Indices

_LIMITS_W = np.arange(LOWEST_LIMIT_W, DEFAULT_LIMIT_W + 1, LIMIT_STEP_W)
# The price of a job that gets no GPU, until the columns that it needs have been added.
_UNPLACED = 1e7


def least_price(
    workloads: Workloads, counts: Indices, gpus: list[int], speed_price_w: float, backlog_w: float
) -> float:
    """For running `counts` jobs of each workload on so many GPUs of each type."""
    present = np.flatnonzero(counts)
    size, types = len(present), range(len(GPU_TYPES))
    prices = [_prices(workloads, present, each, speed_price_w, backlog_w) for each in types]

    program = highspy.Highs()
    program.silent()
    for count in counts[present]:
        program.addRow(count, count, 0, [], [])
    for count in gpus:
        program.addRow(0, count, 0, [], [])

    def add(price: float, *rows: int) -> None:
        entries, amounts = np.unique(rows, return_counts=True)
        program.addCol(
            price, 0, highspy.kHighsInf, len(entries), entries, amounts.astype(np.float64)
        )

    for job in range(size):
        add(_UNPLACED, job)
        for each, (alone, _) in enumerate(prices):
            if np.isfinite(alone[job]):
                add(alone[job], job, size + each)
    jobs, rng = np.arange(size), np.random.default_rng(0)
    while True:
        program.run()
        duals, added = np.array(program.getSolution().row_dual), 0
        for each, (_, pairs) in enumerate(prices):
            reduced = pairs - duals[:size, None] - duals[None, :size] - duals[size + each]
            # Chance spreads the columns over the partners, so far fewer passes are needed.
            best = (reduced * rng.uniform(0.2, 1, reduced.shape)).argmin(axis=1)
            for job in jobs[reduced[jobs, best] < -1e-3]:
                add(pairs[job, best[job]], job, best[job], size + each)
                added += 1
        if not added:
            return float(program.getObjectiveValue())


def _prices(
    workloads: Workloads, jobs: Indices, gpu_type: int, speed_price_w: float, backlog_w: float
) -> tuple[Array, Array]:
    """Of each job alone and of each pair, at the best limit. Infinite where it may not run."""
    best_speed = workloads.speed[jobs].max(axis=1)
    rows, columns = jobs[:, None], jobs[None, :]
    alone, pairs = np.full(len(jobs), np.inf), np.full((len(jobs), len(jobs)), np.inf)
    with np.errstate(divide="ignore", invalid="ignore"):
        for limit_w in _LIMITS_W:
            speed, active_w = workloads.figures(jobs, None, gpu_type, limit_w)
            alone = np.fmin(alone, (active_w + backlog_w + speed_price_w) * best_speed / speed)
            shared, active_w = workloads.figures(rows, columns, gpu_type, limit_w)
            own = ((active_w + backlog_w) / 2 + speed_price_w) * best_speed[:, None] / shared
            pairs = np.fmin(pairs, own + own.T)
        share = shared / speed[:, None]
    return alone, np.where(share + share.T >= MIN_COMBINED_SPEED, pairs, np.inf)
