"""What the networks are told of the card asked about, and of the workload's counters."""

import math

import numpy as np

from scheduler.estimation.data.priors import USUAL_DEMAND, Place, Priors
from scheduler.estimation.data.usage import Usage

RATINGS = ("rated speed", "tensor throughput", "memory bandwidth")
# The first four are for the place asked about, less their mean where the workload ran.
INPUTS = (*RATINGS, "loss to the power limit", "power draw", "SM clock", "memory traffic")
_USUAL_MEMORY_ACTIVITY = 0.4


def hardware_inputs(priors: Priors, usage: Usage, places: list[Place]) -> np.ndarray:
    """One row for each place. What is unknown is zero, as is what is usual."""

    def describe(place: Place) -> tuple[float, ...]:
        gpu = priors.gpu(place.gpu_type)
        loss = priors.log_loss(place, usage.demand)
        return priors.log_card_speed(gpu), gpu.log_tensor / 2, gpu.log_bandwidth, 2 * loss

    table = np.zeros((len(places), len(INPUTS)))
    table[:, :4] = [describe(place) for place in places]
    if usage.places:
        table[:, :4] -= np.mean([describe(place) for place in usage.places], axis=0)
    if usage.demand:
        table[:, 4] = math.log(usage.demand / USUAL_DEMAND)
    if usage.clock_share:
        table[:, 5] = 2 * (usage.clock_share - 1)
    if usage.memory_activity:
        table[:, 6] = 2 * (min(usage.memory_activity, 1.0) - _USUAL_MEMORY_ACTIVITY)
    return table.clip(-2, 2)
