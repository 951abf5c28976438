"""The scheduler knows only what it has seen, and the engine trusts no plan."""

from dataclasses import replace

import pytest

from scheduler.allocation.model.plan import Policy
from scheduler.catalog import Observation, Setting, Source, Workload
from scheduler.formats.traces import TraceJob
from scheduler.simulation import engine
from scheduler.simulation.comparison import StartingCatalog
from scheduler.simulation.engine import InvalidPlanError, Scenario, simulate
from scheduler.simulation.fleet import Fleet
from scheduler.simulation.truth import Truth

A = Workload("a", 8)


def scenario_of(speeds, trace):
    rows = [Observation(Setting(A, name), speed, power_w=150) for name, speed in speeds.items()]
    return Scenario(Fleet(dict.fromkeys(speeds, 1), Truth(rows)), trace)


def rounds_of(scenario):
    rounds = []
    learner = StartingCatalog([]).learner(scenario)
    outcome = simulate(scenario, Policy(), learner, lambda *seen: rounds.append(seen))
    return outcome, [(snapshot.now_s, plan) for snapshot, plan in rounds], learner


def test_a_speed_that_was_never_observed_changes_no_plan():
    trace = [TraceJob(1000 * job, A, 1, 1500) for job in range(3)]
    (outcome, plans, _), (_, other_plans, _) = (
        rounds_of(scenario_of({"v100": 10, "k80": k80_speed}, trace)) for k80_speed in (1, 100)
    )
    first_s = min(
        (each.start_s for each in outcome.segments if each.setting.gpu_type == "k80"), default=1e9
    )
    before, other = ([each for each in own if each[0] <= first_s] for own in (plans, other_plans))
    assert before == other
    assert before[0][1].starts[0].estimate.source is Source.PRIOR


@pytest.mark.parametrize(("work", "source"), [(590, Source.PRIOR), (610, Source.MEASURED)])
def test_a_reading_is_noisy_and_comes_after_the_warm_up(work, source):
    *_, learner = rounds_of(scenario_of({"v100": 10}, [TraceJob(0, A, 1, work)]))
    (estimate,) = learner.estimate_cache.estimate([Setting(A, "v100")])
    assert estimate.source is source
    assert estimate.throughput != pytest.approx(10, rel=1e-6)
    assert (estimate.throughput == pytest.approx(10, rel=0.1)) == (source is Source.MEASURED)


def test_an_invalid_plan_stops_the_simulation(monkeypatch):
    decide = engine.decide

    def crowded(*arguments):
        plan = decide(*arguments)
        (start,) = plan.starts
        return replace(plan, starts=(start, replace(start, job_id=1 - start.job_id)), waits=())

    monkeypatch.setattr(engine, "decide", crowded)
    with pytest.raises(InvalidPlanError, match="at 0 s, job"):
        simulate(scenario_of({"v100": 10}, 2 * [TraceJob(0, A, 1, 100)]), Policy())
