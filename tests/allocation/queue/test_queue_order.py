from dataclasses import replace

import pytest

from tests.allocation.scenes import HEAVY, LIGHT, SHARES, job, node, places, plan_for, reason, scene


def test_overload_is_a_queue_in_order_even_if_later_jobs_are_cheaper():
    plan = plan_for(scene(node("s", "slow", 2), job(1), job(2), job(3, LIGHT), job(4, LIGHT)))
    assert set(places(plan)) == {1, 2}
    assert [wait.job_id for wait in plan.waits] == [3, 4]


def test_two_later_jobs_that_could_share_do_not_push_out_an_earlier_one():
    later = [job(number, LIGHT, **SHARES) for number in (2, 3)]
    assert places(plan_for(scene(node("f", "fast"), job(1), *later))) == {1: "f0"}


def test_an_earlier_job_makes_way_for_a_pinned_one_before_a_later_job_is_served():
    gpus = node("f", "fast") + node("s", "slow")
    pinned = job(2, gpu_types=frozenset({"fast"}))
    assert places(plan_for(scene(gpus, job(1), pinned, job(3, LIGHT)))) == {1: "s0", 2: "f0"}


def test_an_earlier_job_leaves_a_whole_node_to_a_large_one():
    gpus = node("f", "fast", 2) + node("s", "slow")
    assert places(plan_for(scene(gpus, job(1), job(2, gpus=2)))) == {1: "s0", 2: "f0 f1"}


def test_a_node_is_reserved_for_a_large_job_while_other_nodes_serve_small_ones():
    gpus = node("a", "fast", 4) + node("b", "fast")
    plan = plan_for(scene(gpus, job(9, on="a0"), job(1, gpus=4), job(2), job(3)))
    assert places(plan) == {2: "b0"}
    assert "GPUs on a are reserved for it" in reason(plan, 1)
    assert "reserved for a larger job, job 1" in reason(plan, 3)


def test_nothing_is_held_on_a_node_that_could_not_take_the_job():
    gpus = node("a", "fast", 2)
    gpus[0] = replace(gpus[0], unavailable="MIG is on")
    plan = plan_for(scene(gpus, job(1, gpus=2), job(2)))
    assert places(plan) == {2: "a1"}
    assert "MIG is on" in reason(plan, 1)


@pytest.mark.parametrize("gpus_needed", [1, 4])
def test_the_head_of_the_queue_starts_under_endless_small_arrivals_that_share(gpus_needed):
    gpus = node("a", "fast", 4) + node("b", "fast", 4)
    running = [job(100 + index, LIGHT, on=gpu.id, **SHARES) for index, gpu in enumerate(gpus * 2)]
    waiting = [job(1, HEAVY, gpus=gpus_needed)]
    for round_number in range(len(running)):
        del running[0]
        waiting += [job(200 + 2 * round_number + index, LIGHT, **SHARES) for index in (0, 1)]
        started = places(plan_for(scene(gpus, *running, *waiting)))
        if 1 in started:
            return
        running += [
            replace(each, gpu_ids=(started[each.id],)) for each in waiting if each.id in started
        ]
        waiting = [each for each in waiting if each.id not in started]
    pytest.fail("every job that was there first has ended, and the head still waits")
