from dataclasses import replace

import pytest

from scheduler.allocation.model.plan import PolicyName
from scheduler.catalog import Setting, Source
from tests.allocation.scenes import (
    HEAVY,
    LIGHT,
    SETTABLE,
    SHARES,
    TABLE,
    job,
    limits,
    node,
    places,
    plan_for,
    reason,
    scene,
)
from tests.support.table_estimates import estimate_of

GPU = node("f", "fast", **SETTABLE)
FOUR_GPUS = node("f", "fast", 4, **SETTABLE)


def at(limit_w):
    return Setting(HEAVY, "fast", power_limit_w=limit_w)


def test_a_job_starts_at_the_limit_where_its_work_costs_least():
    plan = plan_for(scene(GPU, job(1)))
    assert limits(plan) == {1: 175}
    assert "under a power limit of 175 W" in reason(plan, 1)
    assert "the default power limit (30 steps/s, measured, at 230 W) costs 13% more" in reason(
        plan, 1
    )


def test_the_limit_is_part_of_the_choice_of_type():
    rival = {Setting(HEAVY, "big"): estimate_of(30, 210)}
    for gpus, chosen in [(GPU, "f0"), (node("f", "fast"), "b0")]:
        assert places(plan_for(scene(gpus + node("b", "big"), job(1)), rival)) == {1: chosen}


def test_the_dial_trades_the_limit_for_speed():
    assert limits(plan_for(scene(GPU, job(1)), speed_price_w=5000)) == {1: None}


def test_a_backlog_raises_the_limit():
    assert limits(plan_for(scene(GPU, *map(job, range(1, 9))))) == {1: 200}


@pytest.mark.parametrize("policy", [{"power_limits": False}, {"name": PolicyName.MIN_POWER}])
def test_a_policy_without_limits_sets_none_and_lifts_those_that_are_set(policy):
    running = job(9, on="f0", power_limit_w=175.0)
    assert limits(plan_for(scene(FOUR_GPUS, running, job(1)), **policy)) == {1: None, 9: None}


def test_a_workload_with_no_speed_yet_runs_at_the_default_limit():
    guesses = {each: replace(TABLE[each], source=Source.P1) for each in map(at, [None, 175])}
    assert limits(plan_for(scene(GPU, job(1)), guesses)) == {1: None}


def test_a_limit_never_takes_a_job_under_its_floor():
    assert limits(plan_for(scene(GPU, job(1, min_throughput=28.5)))) == {1: 200}


def test_a_running_job_is_slowed_only_once_its_present_speed_is_known():
    assert limits(plan_for(scene(GPU, job(9, on="f0")))) == {}
    plan = plan_for(scene(GPU, job(9, on="f0", throughput=30.0)))
    assert limits(plan) == {9: 175}
    assert "costs 11% less" in reason(plan, 9)


def test_a_limit_is_not_changed_for_next_to_nothing():
    running = job(9, on="f0", throughput=29.0, power_limit_w=200.0)
    assert limits(plan_for(scene(GPU, running), {at(175): estimate_of(26.8, 170)})) == {}


def test_a_job_that_is_measured_under_its_floor_gets_a_higher_limit_and_keeps_it():
    slow = job(9, on="f0", min_throughput=24.0, throughput=23.0, power_limit_w=175.0)
    plan = plan_for(scene(GPU, slow))
    assert limits(plan) == {9: None}
    assert "speed floor" in reason(plan, 9)
    repaired = replace(slow, power_limit_w=None, throughput=24.7)
    assert limits(plan_for(scene(GPU, repaired))) == {}


def test_an_uncertain_limit_is_tried_if_it_costs_little():
    def chosen(speed, **policy):
        untried = {at(150): estimate_of(speed, 148, Source.P2, spread=0.3)}
        return limits(plan_for(scene(GPU, job(1)), untried, **policy))[1]

    assert (chosen(25.5), chosen(25.5, exploration=False), chosen(20)) == (150, 175, 175)


def test_an_uncertain_type_is_tried_if_it_costs_little():
    untried = {Setting(LIGHT, "fast"): estimate_of(98, 90, Source.P2, spread=0.3)}
    plan = plan_for(scene(node("f", "fast") + node("s", "slow"), job(1, LIGHT)), untried)
    assert places(plan) == {1: "f0"}
    assert "trying it costs little" in reason(plan, 1)


def test_a_job_that_joins_another_brings_the_pairs_limit_for_both():
    host = job(9, on="f0", power_limit_w=175.0, **SHARES)
    assert limits(plan_for(scene(GPU, host, job(1, LIGHT, **SHARES)))) == {1: None, 9: None}


def test_under_a_cap_limits_fall_before_jobs_wait():
    jobs = [job(9, on="f0", power_limit_w=175.0, throughput=28.0), job(1), job(2), job(3)]
    plan = plan_for(scene(FOUR_GPUS, *jobs, power_cap_w=480))
    assert limits(plan) == {9: 150, 1: 150, 2: 150}
    assert "power cap" in reason(plan, 9)
    assert "exceed the cluster's power cap" in reason(plan, 3)
    assert sum(plan.budgets_w.values()) + 30 <= 480


def test_limits_rise_again_when_the_cap_leaves_room():
    running = job(9, on="f0", power_limit_w=150.0)
    assert limits(plan_for(scene(FOUR_GPUS, running, power_cap_w=480))) == {9: 175}


def test_a_cap_that_was_lowered_slows_running_jobs_and_stops_none():
    jobs = [job(9 - n, on=f"f{n}", min_throughput=29.5) for n in range(2)]
    plan = plan_for(scene(FOUR_GPUS, *jobs, job(1), power_cap_w=200))
    assert (limits(plan), plan.stops) == ({9: 150, 8: 150}, ())


def test_frugal_jobs_cannot_starve_one_that_waits_for_watts():
    gpus = node("f", "fast", 3)
    plan = plan_for(scene(gpus, job(9, LIGHT, on="f0"), job(1), job(2, LIGHT), power_cap_w=350))
    assert places(plan) == {}
    assert reason(plan, 2) == "The cluster is at its power cap."


def test_a_job_that_could_never_fit_under_the_cap_is_passed_over():
    plan = plan_for(scene(node("f", "fast", 2), job(1), job(2, LIGHT), power_cap_w=200))
    assert list(places(plan)) == [2]
    assert "even if no other job ran" in reason(plan, 1)


def test_foreign_use_counts_against_the_cap():
    gpus = node("f", "fast") + node("g", "fast", unavailable="foreign", foreign_power_w=200.0)
    assert places(plan_for(scene(gpus, job(1), power_cap_w=400))) == {}
    assert places(plan_for(scene(gpus, job(1), power_cap_w=470))) == {1: "f0"}


def test_a_pair_keeps_a_limit_that_is_no_longer_the_best_of_either_job_alone():
    pair = [
        job(n, each, on="f0", power_limit_w=200.0, **SHARES)
        for n, each in enumerate([HEAVY, LIGHT])
    ]
    changes = {
        Setting(HEAVY, "fast", partner=LIGHT, power_limit_w=200): estimate_of(23, 195),
        Setting(LIGHT, "fast", partner=HEAVY, power_limit_w=200): estimate_of(58, 195),
    }
    assert limits(plan_for(scene(GPU, *pair), changes)) == {}


def test_jobs_that_could_not_start_anyway_are_no_backlog():
    gpus = GPU + node("s", "slow", unavailable="drained")
    stuck = [job(n, gpu_types=frozenset({"slow"})) for n in range(2, 12)]
    assert limits(plan_for(scene(gpus, job(1), *stuck))) == {1: 175}


def test_a_job_on_a_silent_node_keeps_its_limit_and_its_watts_under_the_cap():
    gpus = node("a", "fast", unavailable="silent", **SETTABLE) + node("b", "fast", **SETTABLE)
    running = {"started_s": 0.0, "throughput": 30.0}
    jobs = job(1, on="a0", is_unreachable=True, **running), job(2, on="b0", **running)
    assert limits(plan_for(scene(gpus, *jobs, power_cap_w=390))) == {2: 150}
