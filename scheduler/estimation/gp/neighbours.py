"""The Catalog cells nearest to a query, written as the tokens that the networks read.

Half are other workloads' cells, which is all that P1 has. Half are the workload's own, each with
how far its measurement was from the estimate, which is what P2 carries over.
"""

import torch
from torch import Tensor

from scheduler.estimation.data.points import JobColumn, Points
from scheduler.estimation.gp.regression import Block

OTHERS = 4
OWN = 4
TOKEN_WIDTH = 9
_ABSENT = 1e9


def none(queries: int) -> Tensor:
    found = torch.zeros(queries, OTHERS + OWN, TOKEN_WIDTH, dtype=torch.float64)
    found[:, :, 0] = _ABSENT
    return found


def find(chain: list[Block], points: Points, chosen: Tensor, covariance: Tensor) -> Tensor:
    """Each query's nearest cells, by the variance of the difference that the kernel expects."""
    cells = torch.cat([block.summary for block in chain])
    distance = cells[:, 0] - 2 * covariance
    is_own = points.job_column(JobColumn.WORKLOAD)[chosen, None] == cells[:, 3]
    found = none(len(chosen))
    for start, count, excluded in ((0, OTHERS, is_own), (OTHERS, OWN, ~is_own)):
        count = min(count, len(cells))
        nearest = distance.masked_fill(excluded, _ABSENT).topk(count, largest=False)
        found[:, start : start + count] = cells[nearest.indices]
        found[:, start : start + count, 0] = nearest.values
    return found


def describe(
    found: Tensor, points: Points, residual_mean: Tensor, prior_variance: Tensor
) -> Tensor:
    """Restate the cells relative to their query. The first two features are in log speed."""
    distance, value, left_out_residual, _, family, gpu, partner, partner_family, batch = (
        found.unbind(2)
    )
    own = points.summary()[:, None, :]
    is_present = distance < _ABSENT
    same_family = family == own[:, :, 1]
    features = [
        value - residual_mean[:, None],
        left_out_residual,
        0.5 * (distance + prior_variance[:, None]).clamp(1e-4, 1e2).log() + 1.5,
        same_family,
        gpu == own[:, :, 2],
        partner == own[:, :, 3],
        partner_family == own[:, :, 4],
        same_family * (batch - own[:, :, 5]).clamp(-3, 3),
        is_present,
    ]
    return torch.stack([feature.float() for feature in features], dim=2) * is_present[:, :, None]
