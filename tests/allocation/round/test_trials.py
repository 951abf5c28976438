"""A GPU type is not written off on estimates alone."""

import pytest

from scheduler.catalog import Setting, Source, Workload
from tests.allocation.scenes import job, node, places, plan_for, reason, scene
from tests.support.table_estimates import estimate_of

WORKLOADS = [Workload(f"model-{number}") for number in range(9)]
TABLE = {Setting(each, "fast"): estimate_of(30) for each in WORKLOADS}
TABLE |= {Setting(each, "slow"): estimate_of(10, source=Source.P2) for each in WORKLOADS}


def plan(running=8, changes=None, exploration=True, **fields):
    jobs = [job(100 + at, WORKLOADS[at], f"a{at}") for at in range(running)]
    gpus = node("a", "fast", 12) + node("b", "slow", 2)
    snapshot = scene(gpus, *jobs, job(1, WORKLOADS[8], **fields), cpus=48)
    return plan_for(snapshot, TABLE | (changes or {}), exploration=exploration)


def test_a_type_that_no_running_workload_has_seen_gets_a_job():
    assert places(plan())[1].startswith("b")
    assert "measures it" in reason(plan(), 1)


@pytest.mark.parametrize(
    "case",
    [
        {"running": 7},
        {"changes": {Setting(WORKLOADS[0], "slow"): estimate_of(10)}},
        {"exploration": False},
        {"time_limit_s": 3600.0, "remaining_work": 30 * 2000},
        {"min_speed_share": 0.5},
    ],
)
def test_there_is_no_trial_that_is_needless_or_could_cost_the_job(case):
    assert places(plan(**case))[1].startswith("a")
