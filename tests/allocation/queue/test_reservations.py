"""Held GPUs are lent only to jobs that are gone in time, and waiting jobs get a date."""

import random
from dataclasses import replace

import pytest

from scheduler.allocation.model.snapshot import AccountKey, FairShareState
from tests.allocation.scenes import LIGHT, gpus_of, job, node, places, plan_for, reason, scene

NOW_S = 100.0
LARGE = job(1, gpus=4)


def ending_at(end_s, job_id=9, on="a0"):
    return job(job_id, on=on, started_s=0.0, time_limit_s=end_s)


def test_only_a_job_whose_limit_ends_it_in_time_backfills():
    later = job(2), job(3, time_limit_s=901), job(4, time_limit_s=900), job(5, remaining_work=1)
    plan = plan_for(scene(node("a", "fast", 4), ending_at(1000), LARGE, *later))
    assert places(plan).keys() == {4}
    assert "before job 1 can use" in reason(plan, 4)
    assert (plan.reserved_for, "reserved for a larger job" in reason(plan, 3)) == ({1}, True)


@pytest.mark.parametrize(("work", "backfills"), [(None, False), (30 * 50, False), (30 * 500, True)])
def test_the_window_follows_the_expected_end_of_a_job_with_no_limit(work, backfills):
    running = job(9, on="a0", started_s=0.0, remaining_work=work)
    plan = plan_for(scene(node("a", "fast", 4), running, LARGE, job(2, time_limit_s=100)))
    assert bool(plan.starts) == backfills


def test_backfill_keeps_to_the_cap_and_to_quotas():
    short = [job(number, time_limit_s=10, accounts=AccountKey.of("u", "p")) for number in (2, 3, 4)]
    snapshot = scene(node("a", "fast", 4), ending_at(1000), job(1, LIGHT, gpus=4), *short)
    assert len(plan_for(snapshot).starts) == 3
    quota = {AccountKey("user", "u"): FairShareState(max_gpus=1)}
    assert len(plan_for(replace(snapshot, fair_shares=quota)).starts) == 1
    assert len(plan_for(replace(snapshot, power_cap_w=790)).starts) == 2


def test_the_node_that_is_sure_to_be_free_soonest_is_reserved():
    gpus = node("a", "fast", 4) + node("b", "fast", 4)
    running = ending_at(9000), ending_at(500, 8, "b0"), ending_at(600, 7, "b1")
    plan = plan_for(scene(gpus, *running, LARGE, job(2)))
    assert "GPUs on b are reserved" in reason(plan, 1)
    assert places(plan)[2].startswith("a")


def test_a_backlog_for_one_type_does_not_keep_a_large_job_from_reserving_another():
    gpus = node("a", "fast", 4) + node("b", "slow")
    running = job(9, on="a0"), job(8, on="b0")
    pinned = job(0, gpu_types=frozenset({"slow"}))
    plan = plan_for(scene(gpus, *running, pinned, LARGE, job(2), job(3, gpus=2)))
    assert (plan.starts, plan.reserved_for) == ((), {1})
    assert "reserved for a larger job, job 1" in reason(plan, 2)


def test_far_back_in_the_queue_a_reason_names_no_reservation():
    running = job(999, on="a0")
    plan = plan_for(scene(node("a", "fast", 4), running, LARGE, *map(job, range(2, 300))))
    assert "reserved for a larger job, job 1" in reason(plan, 200)
    assert reason(plan, 201) == "Every GPU that it can use (fast) is busy or reserved."


def test_a_reservation_stays_when_its_user_falls_behind_in_fair_share():
    heavy, light = AccountKey.of("heavy", "p"), AccountKey.of("light", "p")
    large, small = replace(LARGE, accounts=heavy), job(2, accounts=light)
    snapshot = scene(node("a", "fast", 4), job(9, on="a0", accounts=heavy), large, small)
    assert places(plan_for(snapshot)).keys() == {2}
    reserved = replace(snapshot, waiting=(replace(large, has_reservation=True), small))
    assert not plan_for(reserved).starts


@pytest.mark.parametrize("limited_share", [0, 0.5, 1])
def test_an_8_gpu_job_starts_within_a_bound_under_endless_small_arrivals(limited_share):
    """Whoever sends them, it waits no longer than the jobs that ran when it came."""
    dice, gpus, longest_s = random.Random(0), node("a", "fast", 8) + node("b", "fast", 8), 600
    running, ends_s, waiting, backfilled = {}, {}, {}, 0
    for step in range(60):
        now_s = 30.0 * step
        running = {n: each for n, each in running.items() if ends_s[n] > now_s}
        for number in range(100 + 20 * step, 120 + 20 * step - len(waiting)):
            ends_s[number] = length_s = dice.uniform(30, longest_s)
            limit_s = length_s if dice.random() < limited_share else None
            accounts = AccountKey.of(f"u{number % 3}", "small")
            waiting[number] = job(number, time_limit_s=limit_s, accounts=accounts)
        if step == 10:
            waiting[1] = job(1, gpus=8, accounts=AccountKey.of("large", "large"))
        plan = plan_for(scene(gpus, *running.values(), *waiting.values(), now_s=now_s))
        if 1 in places(plan):
            break
        for start in plan.starts:
            begun = {"gpu_ids": tuple(gpus_of(start)), "started_s": now_s}
            running[start.job_id] = replace(waiting.pop(start.job_id), **begun)
            ends_s[start.job_id] += now_s
            backfilled += "these reserved GPUs" in start.reason
    assert 1 in places(plan)
    assert now_s - 300 <= longest_s
    assert backfilled > 0 if limited_share == 1 else limited_share or not backfilled


def test_waiting_jobs_get_expected_starts_as_far_as_ends_are_known():
    running = ending_at(1000), job(8, on="a1", started_s=0.0, remaining_work=30 * 400)
    queue = job(1, remaining_work=30 * 2000), job(2, gpus=2), job(3)
    plan = plan_for(scene(node("a", "fast", 2), *running, *queue), foresight=10)
    assert plan.expected_starts_s == {1: NOW_S + 400, 2: NOW_S + 2400}


def test_no_start_is_promised_behind_a_job_of_unknown_length():
    plan = plan_for(scene(node("a", "fast"), job(9, on="a0"), job(1)), foresight=10)
    assert plan.expected_starts_s == {}
