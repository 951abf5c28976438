"""Jobs that are known by their commands, print nothing, or cannot move."""

import math
import shlex
from statistics import stdev

import pytest

from scheduler.allocation.model.plan import Policy
from scheduler.catalog import TRAFFIC_UNIT, Observation, Setting, Source, Workload
from scheduler.formats.traces import TraceJob
from scheduler.simulation.comparison import StartingCatalog
from scheduler.simulation.engine import Scenario, simulate
from scheduler.simulation.fleet import Fleet
from scheduler.simulation.learning import Learner
from scheduler.simulation.truth import Truth

SMALL, BIG = Workload("secret-small", 8), Workload("secret-big", 16)


def rows_of(workload, speed):
    """A limit of 150 W is clearly the best."""
    points = ((100, 0.4, 100), (150, 0.98, 145), (250, 1.0, 245))
    return [
        Observation(Setting(workload, "v100", power_limit_w=limit_w), speed * share, power_w=watts)
        for limit_w, share, watts in points
    ]


def replay(trace, rows=None, gpus=1, **fields):
    truth = Truth(rows or rows_of(SMALL, 50) + rows_of(BIG, 5))
    scenario, rounds = Scenario(Fleet({"v100": gpus}, truth), trace, **fields), []
    learner = StartingCatalog([]).learner(scenario)
    outcome = simulate(scenario, Policy(), learner, lambda *seen: rounds.append(seen))
    assert len(outcome.finished_s) == len(trace)
    return outcome, rounds


def in_turn(*jobs, **fields):
    """Each is a true workload and a command, and runs for about half an hour."""
    return [
        TraceJob(
            3000 * number,
            workload,
            1,
            1800 * (50 if workload is SMALL else 5),
            command=tuple(shlex.split(command)),
            **fields,
        )
        for number, (workload, command) in enumerate(jobs)
    ]


def starts_of(rounds):
    return [start for _, plan in rounds for start in plan.starts]


def test_the_scheduler_sees_neither_the_truths_key_nor_the_work(monkeypatch):
    readings, note = [], Learner.note
    monkeypatch.setattr(Learner, "note", lambda self, new: readings.extend(new) or note(self, new))
    _, rounds = replay(in_turn((SMALL, "python a.py --net s"), (BIG, "bash run.sh")))
    jobs = [job for snapshot, _ in rounds for job in snapshot.waiting + snapshot.running]
    assert readings
    assert "secret" not in repr([rounds, readings])
    assert {(job.workload.batch_size, job.remaining_work) for job in jobs} == {(0, None)}


def test_a_second_run_starts_by_its_first_and_not_by_its_siblings():
    trace = in_turn(
        (SMALL, "python train.py --model s --seed 1"),
        (BIG, "python train.py --model b --seed 2"),
        (SMALL, "python train.py --model s --seed 3"),
    )
    first, sibling, again = starts_of(replay(trace)[1])
    assert again.setting.workload == first.setting.workload != sibling.setting.workload
    assert not sibling.estimate.source.is_observed
    assert again.estimate.throughput == pytest.approx(50, rel=0.25)
    assert again.setting.power_limit_w is not None


def test_a_job_that_disagrees_with_its_label_becomes_another_workload():
    _, rounds = replay(in_turn((SMALL, "bash run.sh"), (BIG, "bash run.sh")))
    last = {job.id: job.workload for snapshot, _ in rounds for job in snapshot.running}
    first, second = starts_of(rounds)
    assert last[0] == first.setting.workload == second.setting.workload != last[1]


def test_a_silent_job_is_tuned_by_its_counters():
    outcome, rounds = replay(in_turn(*2 * [(BIG, "python train.py")], reports=False))
    estimate = starts_of(rounds)[1].estimate
    assert (estimate.unit, estimate.source) == (TRAFFIC_UNIT, Source.COUNTERS)
    assert 125 <= outcome.segments[-1].setting.power_limit_w <= 175


def test_a_silent_job_with_no_usable_counter_teaches_nothing():
    trace = in_turn(*2 * [(BIG, "python train.py")], reports=False)
    outcome, rounds = replay(trace, counter_bias=None)
    assert starts_of(rounds)[1].estimate.source is Source.PRIOR
    at_default, limited = (each for each in outcome.segments if each.job == 0)
    assert (at_default.setting.power_limit_w, at_default.end_s) == (None, 600)
    assert limited.setting.power_limit_w >= 175


def test_a_silent_job_with_a_floor_keeps_the_default_limit_for_lack_of_a_clock():
    outcome, _ = replay(in_turn(*2 * [(BIG, "python train.py")], reports=False), floor_share=0.9)
    assert {each.setting.power_limit_w for each in outcome.segments} == {None}


@pytest.mark.parametrize(("checkpointable", "moves"), [(True, 1), (False, 0)])
def test_only_a_checkpointable_job_moves(checkpointable, moves):
    rows = [Observation(Setting(BIG, "v100"), 10), Observation(Setting(BIG, "k80"), 1)]
    trace = [TraceJob(0, BIG, 1, 6000), TraceJob(1, BIG, 1, 1e5, checkpointable=checkpointable)]
    scenario = Scenario(Fleet({"v100": 1, "k80": 1}, Truth(rows)), trace)
    assert simulate(scenario, Policy()).moves == moves


@pytest.mark.parametrize("bias", [0.0, 0.3])
def test_counters_are_modelled_as_documented(monkeypatch, bias):
    workloads = [Workload(f"model-{number}") for number in range(60)]
    rows = [Observation(Setting(each, name), 10) for each in workloads for name in ("v100", "p100")]
    trace = [TraceJob(200 * at, each, 1, 1000) for at, each in enumerate(workloads) for _ in "ab"]
    scenario = Scenario(Fleet({"v100": 1, "p100": 1}, Truth(rows)), trace, counter_bias=bias)
    readings = []
    monkeypatch.setattr(Learner, "note", lambda _, new: bool(readings.extend(new)))
    simulate(scenario, Policy(), StartingCatalog([]).learner(scenario))
    traffic = {(r.setting.workload, r.setting.gpu_type): r.traffic_gb_s for r in readings}
    usable = [each for each in workloads if traffic[each, "v100"]]
    ratios = [math.log(traffic[each, "v100"] / traffic[each, "p100"]) for each in usable]
    assert len(usable) == 54
    assert stdev(ratios) / math.sqrt(2) == pytest.approx(math.hypot(bias, 0.04), rel=0.25)
