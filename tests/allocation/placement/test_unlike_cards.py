"""Cards of one type that differ in power limits, memory, pool or compute mode."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from scheduler.allocation.decide import decide
from scheduler.allocation.model.plan import Policy, QueueOrder, SolverStatus
from scheduler.allocation.model.snapshot import Service
from scheduler.allocation.model.validate import validate
from scheduler.catalog import Setting
from tests.allocation.random_scenes import (
    RandomEstimates,
    random_scene,
    with_everything,
    with_many_users,
    with_unlike_cards,
)
from tests.allocation.scenes import (
    HEAVY,
    LATER_S,
    LIGHT,
    MOVABLE,
    SETTABLE,
    SHARES,
    job,
    limits,
    moves,
    node,
    places,
    plan_for,
    reason,
    scene,
)
from tests.allocation.test_properties import assert_is_sound, examples, seeds
from tests.support.table_estimates import estimate_of

TWO = {
    Setting(HEAVY, "fast", 2): estimate_of(55, 220),
    Setting(HEAVY, "fast", 2, power_limit_w=175): estimate_of(53, 170),
    Setting(HEAVY, "fast", 2, power_limit_w=150): estimate_of(52, 148),
    Setting(HEAVY, "fast", 2, spread=True): estimate_of(50, 220),
}


def cards(*differences):
    """The node a, with one card for each."""
    alike = node("a", "fast", len(differences), **SETTABLE)
    return [replace(gpu, **own) for gpu, own in zip(alike, differences, strict=True)]


def used(plan, job_id):
    return set(places(plan)[job_id].split())


@pytest.mark.parametrize(
    ("difference", "limit_w"),
    [
        ({"default_limit_w": 245.0}, 150),
        ({"min_limit_w": 160.0}, 175),
        ({"min_limit_w": None}, None),
        ({"memory_gb": 15.0}, 150),
        ({"memory_gb": 15.25, "desktop_gb": 0.75}, 150),
        ({"is_exclusive": True}, 150),
    ],
)
def test_they_work_together_under_a_limit_that_both_take(difference, limit_w):
    gpus = cards({}, difference)
    plan = plan_for(scene(gpus, job(1, gpus=2)), TWO)
    assert (used(plan, 1), limits(plan)) == ({"a0", "a1"}, {1: limit_w})

    running = job(1, gpus=2, on="a0 a1", started_s=0.0, throughput=55.0)
    assert limits(plan_for(scene(gpus, running), TWO)) == ({1: limit_w} if limit_w else {})


def test_a_job_spans_two_pools_that_are_both_open_to_it():
    gpus = node("a", "fast", pool="a") + node("b", "fast", pool="b") + node("c", "fast", pool="c")
    wide = job(1, gpus=2, max_nodes=2, pools=frozenset("ac"))
    assert used(plan_for(scene(gpus, wide), TWO), 1) == {"a0", "c0"}


def test_a_running_job_that_has_lost_access_to_one_node_is_left_alone():
    gpus = node("a", "fast", pool="a", **SETTABLE) + node("b", "fast", pool="b")
    gpus += node("c", "fast", pool="a", **SETTABLE)
    running = job(1, gpus=2, max_nodes=2, on="a0 b0", pools=frozenset("a"), throughput=50.0)
    lower = {Setting(HEAVY, "fast", 2, True, power_limit_w=150): estimate_of(50, 148)}
    assert not plan_for(scene(gpus, running), TWO | lower).limits


def test_a_node_that_takes_no_limits_does_not_cost_other_nodes_theirs():
    gpus = cards({}, {"default_limit_w": 245.0}) + node("b", "fast")
    assert limits(plan_for(scene(gpus, job(1, gpus=2)), TWO)) == {1: 150}


def test_a_service_counts_each_card_once():
    service = job(1, gpus=2, service=Service(required_rate=500.0, max_replicas=4))
    gpus = cards({}, {}, {"memory_gb": 15.0}, {"default_limit_w": 245.0}, {"min_limit_w": None})
    assert len(plan_for(scene(gpus, service), TWO).starts) == 2


def test_one_card_keeps_its_own_limits():
    assert limits(plan_for(scene(cards({"min_limit_w": None}, {}), job(1)))) == {1: 175}


def test_the_larger_card_is_left_to_the_job_that_needs_it():
    gpus = cards({}, {"memory_gb": 15.0}, {"memory_gb": 14.0})
    plan = plan_for(scene(gpus, job(1, gpus=2), job(2, gpu_memory_gb=15.5)), TWO)
    assert (used(plan, 1), used(plan, 2)) == ({"a1", "a2"}, {"a0"})
    plan = plan_for(scene(gpus, job(1, gpus=2, gpu_memory_gb=14.5)), TWO)
    assert used(plan, 1) == {"a0", "a1"}


def test_the_cap_counts_the_higher_default_for_a_first_run():
    gpus = cards({"min_limit_w": None}, {"default_limit_w": 245.0})
    assert not plan_for(scene(gpus, job(1, LIGHT, gpus=2), power_cap_w=460)).starts
    plan = plan_for(scene(gpus, job(1, LIGHT, gpus=2), power_cap_w=500))
    assert plan.budgets_w == {"a0": 245, "a1": 245}


def test_they_are_reserved_together_and_have_an_expected_start():
    busy = job(9, on="a0", started_s=0.0, time_limit_s=1000.0)
    plan = plan_for(
        scene(cards({}, {"memory_gb": 15.0}), busy, job(1, gpus=2), job(2)), TWO, foresight=5
    )
    assert not plan.starts
    assert "reserved for a larger job, job 1" in reason(plan, 2)
    assert plan.expected_starts_s[1] == 1000


def test_a_job_takes_its_turn_on_them():
    running = [job(9, on="a0", **MOVABLE), job(8, on="a1", **MOVABLE)]
    snapshot = scene(cards({}, {"memory_gb": 15.0}), *running, job(1, gpus=2), now_s=LATER_S)
    assert set(moves(plan_for(snapshot, TWO, order=QueueOrder.LAS))) == {8, 9}


def test_a_job_that_needs_a_desktops_memory_is_told_so():
    gpus = cards({"memory_gb": 15.25, "desktop_gb": 0.75})
    plan = plan_for(scene(gpus, job(1, gpu_memory_gb=15.5), job(2, gpu_memory_gb=17.0)))
    assert "a desktop or another program outside GOGH holds 0.75 of its 16 GB" in reason(plan, 1)
    assert "it needs 17 GB" in reason(plan, 2)


def test_a_few_more_megabytes_do_not_make_a_card_larger():
    outgrown = job(1, outgrew_gpu_memory_gb=15.0)
    assert not plan_for(scene(cards({"memory_gb": 15.02}), outgrown)).starts
    assert plan_for(scene(cards({"memory_gb": 15.25}), outgrown)).starts


def test_a_card_that_admits_one_process_is_never_shared():
    pair = job(1, LIGHT, **SHARES), job(2, LIGHT, **SHARES)
    exclusive = scene(cards({"is_exclusive": True}), *pair)
    assert list(places(plan_for(exclusive))) == [1]
    shared = plan_for(scene(cards({}), *pair))
    assert any("admits one process" in violation for violation in validate(shared, exclusive))


@examples
@given(seeds, st.sampled_from(list(QueueOrder)))
def test_no_plan_breaks_a_rule_on_them(seed, order):
    snapshot = random_scene(seed, [2, 3, 4, 8], [1, 1, 2, 2, 4], most_jobs=10)
    snapshot = with_unlike_cards(with_many_users(with_everything(snapshot, seed), seed), seed)
    plan = decide(snapshot, RandomEstimates(seed), Policy(order=order, foresight=5))
    assert plan.status is not SolverStatus.GREEDY
    assert_is_sound(plan, snapshot)
