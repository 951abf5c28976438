"""Jobs that print nothing: their speed is memory traffic, which is not their own unit of work."""

from dataclasses import replace

import pytest

from scheduler.allocation.model.plan import QueueOrder
from scheduler.allocation.model.snapshot import Service
from scheduler.allocation.model.validate import validate
from scheduler.catalog import TRAFFIC_UNIT, Setting, Source, Workload
from tests.allocation.scenes import (
    HEAVY,
    LATER_S,
    LIGHT,
    MOVABLE,
    SETTABLE,
    SHARES,
    UNSEEN,
    job,
    limits,
    moves,
    node,
    places,
    plan_for,
    reason,
    scene,
)
from tests.support.table_estimates import estimate_of

SILENT = Workload("silent")
GPUS = node("a", "fast", **SETTABLE) + node("b", "slow")


def read(gb_s, power_w, source=Source.COUNTERS):
    return estimate_of(gb_s, power_w, source, spread=0.12, unit=TRAFFIC_UNIT)


TRAFFIC = {
    Setting(SILENT, "fast"): read(300, 230),
    Setting(SILENT, "fast", power_limit_w=200): read(295, 195),
    Setting(SILENT, "fast", power_limit_w=175): read(285, 170),
    Setting(SILENT, "fast", power_limit_w=150): read(220, 148),
    Setting(SILENT, "slow"): read(100, 130, Source.P2),
}
COUNTED = {"on": "a0", "started_s": 0.0, "throughput": 300.0, "from_counters": True}


def test_a_silent_job_gets_its_best_card_and_limit_and_is_not_called_measured():
    plan = plan_for(scene(GPUS, job(1, SILENT)), TRAFFIC)
    assert (places(plan), limits(plan)) == ({1: "a0"}, {1: 175})
    assert "285 GB moved/s (read from counters)" in reason(plan, 1)
    assert "measured" not in reason(plan, 1)


@pytest.mark.parametrize(
    "need",
    [
        {"min_throughput": 5.0},
        {"min_throughput": 5.0, "min_speed_share": 0.1},
        {"remaining_work": 10.0, "deadline_s": 1000.0},
        {"service": Service(required_rate=5.0, max_replicas=2)},
    ],
)
def test_traffic_is_not_taken_to_meet_a_need_in_the_jobs_own_unit(need):
    plan = plan_for(scene(GPUS, job(1, SILENT, **need)), TRAFFIC)
    assert (places(plan), limits(plan)) == ({1: "a0"}, {1: None})
    if "service" in need:
        assert "no speed yet" in plan.waits[0].reason
    else:
        assert plan.starts[0].best_effort
        assert "floor of" not in reason(plan, 1)
        running = job(1, SILENT, clock_share=1.0, **COUNTED, **need)
        assert limits(plan_for(scene(GPUS, running), TRAFFIC)) == {}


@pytest.mark.parametrize(
    ("need", "violation"),
    [
        ({"min_throughput": 5.0}, "may run under its floor"),
        ({"remaining_work": 10.0, "deadline_s": 1000.0}, "may miss its deadline"),
    ],
)
def test_validate_does_not_take_traffic_for_work(need, violation):
    plan = plan_for(scene(GPUS, job(1, SILENT)), TRAFFIC)
    assert validate(plan, scene(GPUS, job(1, SILENT, **need))) == [f"job 1: {violation}"]


def test_a_floor_starts_at_the_default_limit():
    snapshot = scene(GPUS, job(1, SILENT, min_speed_share=0.5))
    plan = plan_for(snapshot, TRAFFIC)
    assert limits(plan) == {1: None}
    (start,) = plan.starts
    limited = replace(start, setting=replace(start.setting, power_limit_w=175))
    assert "no clock reading" in validate(replace(plan, starts=(limited,)), snapshot)[0]


@pytest.mark.parametrize(
    ("limit_w", "clock_share", "too_low_w", "expected"),
    [
        (None, 1.0, 0, {1: 200}),  # one step at a time, though 175 W is cheaper
        (200, 0.97, 0, {1: 175}),
        (175, 0.92, 0, {}),
        (200, 0.91, 0, {}),  # too close to the floor to try less
        (175, 0.85, 0, {1: 200}),  # whatever the counter says
        (200, 0.97, 175, {}),
        (None, None, 0, {}),
        (175, None, 0, {1: None}),
    ],
)
def test_a_share_floor_is_held_by_the_clock(limit_w, clock_share, too_low_w, expected):
    state = {"power_limit_w": limit_w, "clock_share": clock_share, "too_low_limit_w": too_low_w}
    running = job(1, SILENT, min_speed_share=0.9, **COUNTED, **state)
    plan = plan_for(scene(GPUS, running), TRAFFIC)
    assert limits(plan) == expected
    if clock_share == 0.85:
        assert plan.limits[0].too_low_limit_w == 175


def test_a_limit_on_trial_stays_until_its_clock_is_read():
    running = job(1, SILENT, "a0", min_speed_share=0.9, started_s=0.0, power_limit_w=200)
    assert limits(plan_for(scene(GPUS, running), TRAFFIC)) == {}


def test_traffic_of_a_job_whose_workload_counts_steps_is_not_set_against_its_floor():
    running = job(1, HEAVY, min_throughput=25.0, power_limit_w=175, **COUNTED | {"throughput": 2.0})
    assert limits(plan_for(scene(GPUS, running))) == {}
    assert limits(plan_for(scene(GPUS, replace(running, from_counters=False)))) == {1: None}


@pytest.mark.parametrize("workload", [SILENT, HEAVY])
def test_no_end_is_foreseen_from_traffic(workload):
    running = job(1, workload, remaining_work=3000.0, **COUNTED)
    plan = plan_for(scene(node("a", "fast"), running, job(2)), TRAFFIC, foresight=5)
    assert plan.expected_starts_s == ({} if workload is SILENT else {2: 200.0})


def test_shortest_remaining_time_does_not_divide_work_by_traffic():
    waiting = job(1, SILENT, remaining_work=30.0), job(2, HEAVY, remaining_work=3000.0)
    plan = plan_for(scene(node("a", "fast"), *waiting), TRAFFIC, order=QueueOrder.SRTF)
    assert places(plan) == {2: "a0"}


def test_a_silent_job_moves_however_few_steps_it_has_left():
    running = job(1, SILENT, remaining_work=30.0, **COUNTED | MOVABLE | {"on": "b0"})
    assert moves(plan_for(scene(GPUS, running, now_s=LATER_S), TRAFFIC)) == {1: "a0"}


def test_a_job_that_is_read_from_counters_runs_alone():
    pair = {
        Setting(SILENT, "fast", partner=LIGHT): read(290, 240, Source.P2),
        Setting(LIGHT, "fast", partner=SILENT): estimate_of(95, 240),
    }
    jobs = job(1, SILENT, **SHARES), job(2, LIGHT, **SHARES)
    assert places(plan_for(scene(node("a", "fast"), *jobs), TRAFFIC | pair)) == {1: "a0"}


GUESSES = {
    Setting(UNSEEN, "fast", power_limit_w=limit_w): estimate_of(speed, power_w, Source.P1)
    for limit_w, speed, power_w in ((None, 1, 220), (200, 0.99, 195), (175, 0.97, 170))
} | {Setting(UNSEEN, "fast", power_limit_w=125): estimate_of(0.96, 120, Source.P1)}


@pytest.mark.parametrize(
    ("now_s", "need", "expected"),
    [
        (700, {}, {1: 175}),
        (500, {}, {}),
        (700, {"min_speed_share": 0.1}, {}),
        (700, {"min_throughput": 0.1}, {}),
        (700, {"deadline_s": 1e6}, {}),
        (700, {"time_limit_s": 1e6}, {}),
    ],
)
def test_a_job_that_cannot_be_read_gets_a_mild_limit_if_that_risks_nothing(now_s, need, expected):
    gpus = node("a", "fast", min_limit_w=125.0, default_limit_w=225.0)
    snapshot = scene(gpus, job(1, UNSEEN, "a0", started_s=0.0, **need), now_s=now_s)
    assert limits(plan_for(snapshot, GUESSES)) == expected
