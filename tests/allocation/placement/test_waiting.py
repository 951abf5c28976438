"""A job that cannot move may wait a little for a much better card."""

from dataclasses import replace

import pytest

from scheduler.allocation.model.plan import PolicyName
from tests.allocation.scenes import HEAVY, LIGHT, UNSEEN, job, node, places, plan_for, reason, scene

NOW_S = 3600.0


def busy_site(*arrivals, fast=16, slow=4, started_s=0.0):
    """Every fast card is taken. After an hour's running, one should come free in 225 s."""
    running = [job(100 + number, on=f"a{number}", started_s=started_s) for number in range(fast)]
    gpus = node("a", "fast", fast) + node("b", "slow", slow)
    return scene(gpus, *running, *arrivals, now_s=NOW_S, cpus=64)


def arrival(job_id=1, workload=HEAVY, waited_s=0.0, **fields):
    return replace(job(job_id, workload, **fields), submitted_s=NOW_S - waited_s)


def test_a_job_waits_for_a_much_better_card_and_says_so():
    plan = plan_for(busy_site(arrival()))
    assert places(plan) == {}
    assert "type fast" in reason(plan, 1)
    assert "the free slow" in reason(plan, 1)


@pytest.mark.parametrize(
    "fields",
    [
        {"workload": LIGHT},
        {"workload": UNSEEN},
        {"waited_s": 700.0},
        {"checkpointable": True},
        {"priority": 1},
        {"time_limit_s": 120.0},
        {"remaining_work": 3000.0},
        {"deadline_s": 1e6, "remaining_work": 1e6},
        {"is_interactive": True},
        {"gpus": 2},
    ],
)
def test_a_job_starts_at_once_if_a_wait_would_not_pay_or_is_not_for_it(fields):
    assert places(plan_for(busy_site(arrival(**fields))))[1].startswith("b")


@pytest.mark.parametrize("site", [{"fast": 3}, {"started_s": NOW_S - 30}])
def test_few_cards_or_short_jobs_are_not_waited_for(site):
    assert places(plan_for(busy_site(arrival(), **site))) == {1: "b0"}


def test_only_as_many_wait_as_can_be_served_in_time():
    assert len(places(plan_for(busy_site(*map(arrival, range(6)), slow=8)))) == 2


def test_no_gpu_stays_idle_while_a_job_lacks_one():
    assert places(plan_for(busy_site(arrival(1), arrival(2), slow=1))) == {1: "b0"}


@pytest.mark.parametrize("name", [name for name in PolicyName if name is not PolicyName.GOGH])
def test_other_policies_never_wait(name):
    assert list(places(plan_for(busy_site(arrival()), name=name))) == [1]
