"""Over a long backlog, users of equal share get equal use."""

import random
from collections import Counter

import pytest

from scheduler.allocation.model.plan import Policy, QueueOrder
from scheduler.catalog import Observation, Setting, Workload
from scheduler.formats.traces import TraceJob
from scheduler.simulation.engine import Scenario, simulate
from scheduler.simulation.fleet import Fleet
from scheduler.simulation.outcome import gpus_held
from scheduler.simulation.truth import Truth

NET = Workload("net")
FLEET = Fleet(
    {"v100": 8},
    Truth([Observation(Setting(NET, "v100", gpus), gpus, power_w=200) for gpus in (1, 4)]),
)
HOUR_S, UNTIL_S = 3600, 48 * 3600


def use_by_user(trace, **policy):
    """GPU time while both still have jobs waiting."""
    used = Counter()
    for each in simulate(Scenario(FLEET, trace), Policy(**policy)).segments:
        held_s = max(0, min(each.end_s, UNTIL_S) - each.start_s)
        used[trace[each.job].user] += held_s * gpus_held(each)
    return used


@pytest.fixture(scope="module")
def unlike_users():
    """One fills the queue with long 4-GPU jobs. The other comes later, with short 1-GPU ones."""
    dice = random.Random(0)
    early = [TraceJob(0, NET, 4, 4 * dice.uniform(1, 5) * HOUR_S, user="early") for _ in range(35)]
    late = [
        TraceJob(6 * HOUR_S, NET, 1, dice.uniform(0.5, 2) * HOUR_S, user="late") for _ in range(200)
    ]
    return early + late


def test_two_users_of_equal_share_converge_to_within_a_tenth_of_equal_use(unlike_users):
    used = use_by_user(unlike_users)
    assert abs(used["early"] - used["late"]) < 0.1 * max(used.values())
    assert used.total() > 0.85 * 8 * UNTIL_S


def test_first_come_first_served_gives_the_early_user_nearly_all(unlike_users):
    used = use_by_user(unlike_users, order=QueueOrder.FIFO)
    assert used["late"] < 0.1 * used["early"]


def test_a_traces_priorities_preempt():
    trace = [TraceJob(0, NET, 4, 4 * HOUR_S)] * 2 + [TraceJob(600, NET, 1, 60, priority=1)]
    outcome = simulate(Scenario(FLEET, trace), Policy())
    assert (outcome.finished_s[2], outcome.moves, len(outcome.finished_s)) == (660, 1, 3)
