from dataclasses import replace

import pytest

from scheduler.allocation.model.plan import SolverStatus
from scheduler.catalog import Setting, Source
from tests.allocation.scenes import (
    HEAVY,
    LIGHT,
    TABLE,
    UNSEEN,
    job,
    node,
    places,
    plan_for,
    reason,
    scene,
)
from tests.support.table_estimates import estimate_of

MIXED = node("f", "fast") + node("s", "slow")


def test_a_job_goes_where_its_work_costs_least_and_not_where_the_watts_are_lowest():
    assert places(plan_for(scene(MIXED, job(1, HEAVY)))) == {1: "f0"}
    assert places(plan_for(scene(MIXED, job(1, LIGHT)))) == {1: "s0"}


def test_a_high_price_on_time_buys_speed_with_energy():
    assert places(plan_for(scene(MIXED, job(1, LIGHT)), speed_price_w=5000)) == {1: "f0"}


@pytest.mark.parametrize("units_per_step", [1e-6, 1, 1e6])
def test_the_fast_card_goes_to_the_job_that_gains_most_whatever_its_unit(units_per_step):
    rescaled = {
        setting: estimate_of(estimate.throughput * units_per_step, estimate.power_w)
        for setting, estimate in TABLE.items()
        if setting.workload == LIGHT
    }
    plan = plan_for(scene(MIXED, job(1, LIGHT), job(2, HEAVY)), rescaled, speed_price_w=5000)
    assert places(plan) == {1: "s0", 2: "f0"}
    assert plan.status is SolverStatus.OPTIMAL


def test_a_job_takes_a_free_gpu_rather_than_wait_for_a_better_one():
    plan = plan_for(scene(MIXED, job(9, on="f0"), job(1)))
    assert places(plan) == {1: "s0"}
    assert "would cost less with fast" in reason(plan, 1)


def test_a_card_on_which_the_job_is_unlikely_to_fit_is_a_second_choice():
    doubtful = {Setting(LIGHT, "slow"): estimate_of(95, 80, Source.P2, fit_probability=0.3)}
    assert places(plan_for(scene(MIXED, job(1, LIGHT)), doubtful)) == {1: "f0"}


def test_a_pin_is_kept_even_if_the_job_has_to_wait():
    plan = plan_for(scene(MIXED, job(9, on="s0"), job(1, gpu_types=frozenset({"slow"}))))
    assert plan.status is SolverStatus.NOT_NEEDED
    assert reason(plan, 1) == "Every GPU that it can use (slow) is busy."


@pytest.mark.parametrize("memory", [{"gpu_memory_gb": 12.5}, {"outgrew_gpu_memory_gb": 12.0}])
def test_a_card_with_too_little_memory_is_out(memory):
    plan = plan_for(scene(MIXED, job(1, LIGHT, **memory), job(2, LIGHT, **memory)))
    assert places(plan) == {1: "f0"}
    assert "A free slow has too little memory" in reason(plan, 2)


def test_a_type_on_which_the_workload_did_not_run_is_out():
    plan = plan_for(scene(MIXED, job(1), job(2)), {Setting(HEAVY, "slow"): estimate_of(0)})
    assert places(plan) == {1: "f0"}
    assert "A free slow was seen not to run" in reason(plan, 2)


def test_a_workload_that_ran_nowhere_is_tried_on_the_largest_card():
    zeros = {Setting(HEAVY, name): estimate_of(0) for name in ("fast", "slow", "big")}
    plan = plan_for(scene(MIXED + node("b", "big"), job(1)), zeros)
    assert places(plan) == {1: "b0"}
    assert "GPU with the most memory" in reason(plan, 1)


@pytest.mark.parametrize("floor", [{"min_throughput": 90}, {"min_speed_share": 0.9}])
def test_a_floor_is_held_against_the_low_end_of_the_estimate(floor):
    unsure = {Setting(LIGHT, "slow"): estimate_of(95, 80, Source.P2, spread=0.1)}
    snapshot = scene(MIXED, job(1, LIGHT, **floor), job(2, LIGHT, **floor))
    assert len(plan_for(snapshot).starts) == 2
    plan = plan_for(snapshot, unsure)
    assert places(plan) == {1: "f0"}
    assert "A free slow is not sure to meet its speed floor" in reason(plan, 2)


@pytest.mark.parametrize(
    ("floor", "words"),
    [
        ({"min_throughput": 1.6}, "No GPU here is sure to meet its floor of 1.6 steps/s"),
        ({"min_speed_share": 0.8}, "no other is sure to reach 80% of its speed"),
    ],
)
def test_a_floor_that_nothing_is_sure_to_hold_gets_the_fastest_type(floor, words):
    guess = {Setting(UNSEEN, "fast"): estimate_of(2, 900, Source.P1, spread=0.9)}
    jobs = [job(number, UNSEEN, **floor) for number in (1, 2)]
    plan = plan_for(scene(MIXED, *jobs), guess)
    assert places(plan) == {1: "f0"}
    assert words in reason(plan, 1)


def test_an_unavailable_gpu_is_left_alone_and_named_as_the_cause():
    plan = plan_for(scene(node("f", "fast", unavailable="in use outside GOGH"), job(1)))
    assert reason(plan, 1) == "The GPUs that it needs (fast) are unavailable: in use outside GOGH."


@pytest.mark.parametrize(
    ("gpus", "needs", "cause"),
    [
        (MIXED, {"gpu_types": frozenset({"big"})}, "the cluster has no big"),
        (MIXED, {"gpu_memory_gb": 80}, "it needs 80 GB"),
        (MIXED, {"outgrew_gpu_memory_gb": 16}, "more than 16 GB"),
        (MIXED, {"gpus": 2}, "no node has 2 GPUs"),
        ([], {}, "no GPUs"),
    ],
)
def test_a_job_that_no_gpu_suits_says_so_and_does_not_block_the_queue(gpus, needs, cause):
    plan = plan_for(scene(gpus, job(1, **needs), job(2), job(3)))
    assert reason(plan, 1).startswith("No such GPU at present")
    assert cause in reason(plan, 1)
    assert len(plan.starts) == len(gpus)


def test_a_job_in_back_off_lets_the_next_one_pass():
    plan = plan_for(scene(node("f", "fast"), job(1, not_before_s=101), job(2, not_before_s=100)))
    assert places(plan) == {2: "f0"}
    assert reason(plan, 1).startswith("Backing off")


def test_small_jobs_fill_a_started_node_and_leave_a_whole_one_free():
    gpus = node("a", "fast", 4) + node("b", "fast", 4)
    plan = plan_for(scene(gpus, job(9, on="b0"), job(1), job(2, gpus=2)))
    assert sorted(" ".join(places(plan).values()).split()) == ["b1", "b2", "b3"]


def test_a_job_is_not_split_over_nodes_unless_it_says_so():
    gpus = node("a", "fast", 2) + node("b", "fast", 2)
    assert places(plan_for(scene(gpus, job(8, on="a0"), job(9, on="b0"), job(1, gpus=2)))) == {}


@pytest.mark.parametrize(("node_cpus", "job_cpus"), [(16, 8), (1, 1)])
def test_cores_and_memory_are_the_share_of_the_nodes_gpus(node_cpus, job_cpus):
    plan = plan_for(scene(node("a", "fast", 4), job(1, gpus=2), cpus=node_cpus))
    (placement,) = plan.starts[0].placements
    assert (placement.cpus, placement.memory_gb) == (job_cpus, 32)


def test_a_start_says_what_to_expect_and_what_it_beat():
    assert reason(plan_for(scene(MIXED, job(1))), 1) == (
        "Runs alone on fast. Expected speed: 30 steps/s (measured). Expected draw: 230 W. "
        "Compared in energy and time: slow (10 steps/s, measured, at 130 W) costs 114% more."
    )


@pytest.mark.parametrize(
    ("source", "words"),
    [
        (Source.IMPORTED, "(imported)"),
        (Source.P2, "(estimated from this workload's earlier runs or rows)"),
        (Source.P1, "(estimated from other workloads)"),
        (Source.PRIOR, "(estimated from GPU specifications)"),
    ],
)
def test_a_start_says_where_its_figure_comes_from(source, words):
    setting = Setting(HEAVY, "fast")
    changes = {setting: replace(TABLE[setting], source=source)}
    assert words in reason(plan_for(scene(MIXED, job(1)), changes), 1)


@pytest.mark.parametrize(("work", "gpu_id"), [(85_000, "s0"), (97_000, "f0")])
def test_a_deadline_is_a_floor_on_the_speed(work, gpu_id):
    plan = plan_for(scene(MIXED, job(1, LIGHT, deadline_s=1160.0, remaining_work=work)))
    assert places(plan) == {1: gpu_id}
    assert not plan.starts[0].best_effort


@pytest.mark.parametrize(("deadline_s", "work"), [(1160.0, None), (1160.0, 1e6), (50.0, 10.0)])
def test_a_job_that_may_miss_its_deadline_gets_the_fastest_gpu_that_is_free(deadline_s, work):
    late = job(1, LIGHT, deadline_s=deadline_s, remaining_work=work)
    plan = plan_for(scene(MIXED, late))
    assert places(plan) == {1: "f0"}
    assert "No GPU is sure to meet its deadline" in reason(plan, 1)
    assert places(plan_for(scene(MIXED, job(9, on="f0"), late))) == {1: "s0"}
